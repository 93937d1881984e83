//! Who gets in. Every request passes through [`admit`].

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::{Request, State},
    http::{HeaderName, HeaderValue, StatusCode, Uri, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use collab_core::{Code, Error};

use crate::{Token, page, refusal::Refusal};

/// Whatever an agent's text manages to put into the page, it runs nothing and loads nothing.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];
const COOKIE_SECONDS: u32 = 30 * 24 * 3600;

#[derive(Debug)]
pub(crate) struct Gate {
    /// Where links point.
    pub origin: String,
    public_host: Option<String>,
    pub address: SocketAddr,
    cookie: String,
    tokens: [(Token, Access); 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Full,
    Read,
}

impl Gate {
    pub(crate) fn new(
        address: SocketAddr,
        public_url: Option<&str>,
        token: Token,
    ) -> Result<Self, Error> {
        let public_host = public_url.map(public_host).transpose()?;
        let (origin, cookie) = match &public_host {
            // With this prefix, a neighbouring subdomain cannot set it.
            Some(host) => (format!("https://{host}"), "__Host-collab".to_owned()),
            // A browser shares cookies between ports.
            None if address.ip().is_loopback() => {
                (format!("http://{address}"), format!("collab-{}", address.port()))
            }
            None => {
                let message = format!(
                    "other machines can reach {address}, and the token would cross the network in \
                     the clear; put a proxy with TLS in front, and give its address with --public-url"
                );
                return Err(Error::new(Code::InvalidArgument, message));
            }
        };
        let tokens = [(token.for_reading(), Access::Read), (token, Access::Full)];
        Ok(Self { origin, public_host, address, cookie, tokens })
    }

    /// A foreign name that resolves to this machine would make a foreign page our own origin.
    /// Any port will do, since a tunnel may bring another.
    fn is_own_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let ip = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        self.public_host.as_deref() == Some(host)
            || authority.host() == "localhost"
            || ip.is_ok_and(|ip| ip.is_loopback() || ip == self.address.ip())
    }

    fn access(&self, offered: &str) -> Option<Access> {
        self.tokens.iter().find(|(token, _)| token.is(offered)).map(|(_, access)| *access)
    }

    fn check_origin(&self, request: &Request) -> Result<(), Refusal> {
        let host = text(request, header::HOST).unwrap_or_default().to_ascii_lowercase();
        if !self.is_own_host(&host) {
            return Err(Refusal::forbidden("the Host header names another server"));
        }
        let is_local = self.public_host.as_ref() != Some(&host);
        let is_own = |origin: &HeaderValue| {
            *origin == self.origin || is_local && *origin == format!("http://{host}")
        };
        if !request.headers().get_all(header::ORIGIN).iter().all(is_own) {
            return Err(Refusal::forbidden("the request comes from another origin"));
        }
        Ok(())
    }

    /// Moves a link's token into a cookie, and so out of the address bar.
    fn follow_link(&self, request: &Request) -> Option<Response> {
        let query = request.uri().query().filter(|_| request.uri().path() == "/")?;
        let token = query.split('&').find_map(|pair| pair.strip_prefix("token="))?;
        self.access(token).filter(|_| request.method().is_safe())?;
        let secure = if self.public_host.is_some() { "; Secure" } else { "" };
        let cookie = format!(
            "{}={token}; Path=/; Max-Age={COOKIE_SECONDS}; HttpOnly; SameSite=Lax{secure}",
            self.cookie
        );
        Some(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response())
    }

    fn identify(&self, request: &Request) -> Option<Access> {
        if let Some(authorization) = text(request, header::AUTHORIZATION)
            && let Some((scheme, token)) = authorization.split_once(' ')
            && scheme.eq_ignore_ascii_case("bearer")
        {
            return self.access(token.trim());
        }
        // Other programs on this host may have set cookies that are not ASCII.
        let headers = request.headers().get_all(header::COOKIE).iter();
        headers.flat_map(|header| header.as_bytes().split(|&byte| byte == b';')).find_map(
            |cookie| {
                let (name, token) = str::from_utf8(cookie).ok()?.trim().split_once('=')?;
                self.access(token).filter(|_| name == self.cookie)
            },
        )
    }

    async fn answer(&self, mut request: Request, next: Next) -> Result<Response, Refusal> {
        self.check_origin(&request)?;
        if let Some(redirect) = self.follow_link(&request) {
            return Ok(redirect);
        }
        let Some(access) = self.identify(&request) else {
            let message = "this needs the token; open the link that `collab serve` printed";
            let mut refusal = match request.uri().path().starts_with(page::API) {
                true => Refusal::new(StatusCode::UNAUTHORIZED, Code::NotAllowed, message)
                    .into_response(),
                false => (StatusCode::UNAUTHORIZED, page::LOCKED).into_response(),
            };
            refusal
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return Ok(refusal);
        };
        if access == Access::Read && !request.method().is_safe() {
            return Err(Refusal::forbidden("this token can only read"));
        }
        request.extensions_mut().insert(access);
        Ok(next.run(request).await)
    }
}

pub(crate) async fn admit(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let mut response = gate.answer(request, next).await.into_response();
    let headers = response.headers_mut();
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

fn text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}

/// The host of a public URL, as a browser writes it.
fn public_host(url: &str) -> Result<String, Error> {
    let uri = url.trim().to_ascii_lowercase().parse::<Uri>().ok();
    let is_plain =
        |uri: &Uri| uri.scheme_str() == Some("https") && uri.path() == "/" && uri.query().is_none();
    let host = uri.filter(is_plain).and_then(|uri| Some(uri.authority()?.to_string()));
    let host = host.filter(|host| !host.contains('@')).ok_or_else(|| {
        let message = "the public URL is https:// and a host, with no path, such as https://agents.example.com";
        Error::new(Code::InvalidArgument, message)
    })?;
    Ok(host.trim_end_matches(":443").to_owned())
}
