//! Refusing what a host lacks, by name and before anything is sent.

use collab_core::Error;

use crate::{
    Prompt, Settings,
    host::{Feature, Host},
};

pub(crate) fn require(host: &dyn Host, feature: Feature) -> Result<(), Error> {
    if host.supports(feature) { Ok(()) } else { Err(feature.refusal(host.name())) }
}

fn require_used(host: &dyn Host, uses: &[(bool, Feature)]) -> Result<(), Error> {
    uses.iter().filter(|(used, _)| *used).try_for_each(|(_, feature)| require(host, *feature))
}

pub(crate) fn check_settings(host: &dyn Host, all: &Settings) -> Result<(), Error> {
    let settings = all.for_host();
    let uses = [
        (all.has_budget(), Feature::Budget),
        (settings.model.is_some(), Feature::Model),
        (settings.effort.is_some(), Feature::Effort),
        (settings.instructions.is_some(), Feature::Instructions),
        (
            settings.extra_directories.as_ref().is_some_and(|all| !all.is_empty()),
            Feature::ExtraDirectories,
        ),
        (settings.mcp_config.is_some() || settings.tools.is_some(), Feature::McpServers),
        (settings.output_schema.is_some(), Feature::OutputSchema),
        (settings.background_work == Some(true), Feature::BackgroundWork),
    ];
    require_used(host, &uses)?;
    if let Some(rule) = settings.all_declines().and_then(|declines| declines.first()) {
        let named = |refusal: Error| {
            Error::new(refusal.code(), format!("{refusal}, so it cannot keep to {rule:?}"))
        };
        require(host, Feature::Declines).map_err(named)?;
    }
    host.check(settings)
}

pub(crate) fn check_prompt(host: &dyn Host, prompt: &Prompt) -> Result<(), Error> {
    let uses = [
        (!prompt.images().is_empty(), Feature::Images),
        (prompt.is_interpreted(), Feature::InterpretedPrompts),
    ];
    require_used(host, &uses)
}
