//! Each flag of `serve` is also a `TERMINATOR_*` variable and a key of the `--config` file.
//! A flag wins over its variable, and a variable over the file.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Parser};
use toml::{Table, Value};

const SERVE: &str = "serve";

/// The process's arguments. Like clap, it prints help or a usage error and exits.
pub fn parse<T: Parser>() -> Result<T> {
    let mut command = T::command().mut_subcommand(SERVE, |serve| serve.mut_args(with_variable));
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let mut matches = command.clone().get_matches_from(&words);
    if let Some((SERVE, given)) = matches.subcommand()
        && let Some(path) = given.get_one::<PathBuf>("config").cloned()
    {
        let serve = command.find_subcommand(SERVE).context("there is no serve command")?;
        let invalid = || format!("cannot use the settings in {}", path.display());
        words.splice(2..2, file_words(&path, serve, given).with_context(invalid)?);
        matches = (command.try_get_matches_from_mut(words))
            .map_err(|error| anyhow::Error::msg(cause(&error)))
            .with_context(invalid)?;
    }
    Ok(T::from_arg_matches(&matches)?)
}

fn with_variable(arg: Arg) -> Arg {
    let variable: &str = format!("TERMINATOR_{}", arg.get_id()).to_uppercase().leak();
    let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
    let arg = arg.env(variable).hide_env_values(true);
    if is_switch { arg.value_parser(BoolishValueParser::new()) } else { arg }
}

/// The file's settings as arguments, without those that are `given` already.
fn file_words(path: &Path, serve: &clap::Command, given: &ArgMatches) -> Result<Vec<OsString>> {
    let (mut words, mut seen) = (Vec::new(), HashSet::new());
    for (key, value) in std::fs::read_to_string(path)?.parse::<Table>()? {
        let id = key.replace('-', "_");
        let Some(arg) = serve.get_arguments().find(|arg| arg.get_id() == &id && id != "config")
        else {
            bail!("{key:?} is not a setting: `terminator-llm serve --help` lists them")
        };
        ensure!(seen.insert(arg.get_id()), "{key} is set twice");
        if given.value_source(&id).is_some_and(|source| source != ValueSource::DefaultValue) {
            continue;
        }
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        let repeats = matches!(arg.get_action(), ArgAction::Append);
        ensure!(repeats || values.len() == 1, "{key} takes one value");
        for value in values {
            words.extend(word(arg, value)?.map(OsString::from));
        }
    }
    Ok(words)
}

fn word(arg: &Arg, value: Value) -> Result<Option<String>> {
    let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
    let text = match value {
        Value::Boolean(on) if is_switch => {
            return Ok(arg.get_long().filter(|_| on).map(|flag| format!("--{flag}")));
        }
        _ if is_switch => bail!("{} must be true or false", arg.get_id()),
        Value::String(text) => text,
        Value::Table(table) => serde_json::to_string(&table)?,
        other => other.to_string(),
    };
    Ok(Some(arg.get_long().map(|flag| format!("--{flag}={text}")).unwrap_or(text)))
}

/// What clap has to say, without its prefix and its hints on usage.
fn cause(error: &clap::Error) -> String {
    let message = error.to_string();
    message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().to_owned()
}
