//! Less to write for a store that stands in front of another.

/// In an `impl Store`, passes the named methods on to a field, so that a test double need only
/// write those that it changes.
///
/// ```
/// use collab_core::store::{Commit, Memory, Store, StoreError};
///
/// #[derive(Debug)]
/// struct FullDisk {
///     inner: Memory,
/// }
///
/// #[async_trait::async_trait]
/// impl Store for FullDisk {
///     async fn commit(&self, _: &Commit) -> Result<(), StoreError> {
///         Err(StoreError::Unavailable("the disk is full".into()))
///     }
///
///     collab_testkit::forward_to!(inner: reach, read, changed, newest, names, key, acquire, renew, holding);
/// }
/// ```
#[macro_export]
macro_rules! forward_to {
    ($to:ident: $($method:ident),+) => { $($crate::forward_to!(@ $to $method);)+ };
    (@ $to:ident reach) => {
        fn reach(&self) -> $crate::__store::Reach {
            self.$to.reach()
        }
    };
    (@ $to:ident read) => {
        $crate::forward_to!(@ $to read<'a>(stream: &'a $crate::__store::StreamName, after: u64, limit: usize)
            -> $crate::__store::Page);
    };
    (@ $to:ident changed) => {
        $crate::forward_to!(@ $to changed<'a>(stream: &'a $crate::__store::StreamName, seen: u64) -> ());
    };
    (@ $to:ident newest) => {
        $crate::forward_to!(@ $to newest<'a>(kind: &'a str, before: Option<u64>, limit: usize)
            -> Vec<$crate::__store::Listed>);
    };
    (@ $to:ident names) => {
        $crate::forward_to!(@ $to names<'a, 'b>(prefix: &'a str, after: Option<&'b $crate::__store::StreamName>, limit: usize)
            -> Vec<$crate::__store::StreamName>);
    };
    (@ $to:ident key) => { $crate::forward_to!(@ $to key<'a>(key: &'a str) -> Option<String>); };
    (@ $to:ident acquire) => {
        $crate::forward_to!(@ $to acquire<'a, 'b>(name: &'a $crate::__store::StreamName, holder: &'b str,
            time: ::std::time::Duration, dead: Option<u64>) -> $crate::__store::Lease);
    };
    (@ $to:ident renew) => {
        $crate::forward_to!(@ $to renew<'a>(lease: &'a $crate::__store::Lease, time: ::std::time::Duration) -> ());
    };
    (@ $to:ident holding) => {
        $crate::forward_to!(@ $to holding<'a>(name: &'a $crate::__store::StreamName)
            -> Option<$crate::__store::Holding>);
    };
    // What `async_trait` would make of the method, since it cannot see into a macro.
    (@ $to:ident $method:ident<$($life:lifetime),+>($($name:ident: $type:ty),+) -> $value:ty) => {
        fn $method<'this, $($life,)+ 'call>(&'this self, $($name: $type),+) -> ::std::pin::Pin<
            Box<dyn Future<Output = ::std::result::Result<$value, $crate::__store::StoreError>> + Send + 'call>,
        >
        where
            'this: 'call,
            $($life: 'call,)+
        {
            self.$to.$method($($name),+)
        }
    };
}
