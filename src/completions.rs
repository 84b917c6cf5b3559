//! The `completions` command.

use std::io::Write;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;

pub fn run(shell: Shell, mut command: Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, env!("CARGO_BIN_NAME"), &mut script);
    // clap_complete 4.6 spells the name's hyphen in two ways, so bash would find no command's flags.
    let script = String::from_utf8(script)?.replace("terminator__subcmd__llm", "terminator__llm");
    Ok(std::io::stdout().write_all(script.as_bytes())?)
}
