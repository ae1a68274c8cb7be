//! `manual`: the pages and completions that packages carry.

use std::path::PathBuf;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::files::Outputs;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to fill, laid out as /usr/share is
    #[arg(value_name = "DIR")]
    share: PathBuf,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut outputs = Outputs::default();
    let mut root = crate::Cli::command().disable_help_subcommand(true);
    for (shell, path) in [
        (Shell::Bash, "bash-completion/completions/xdna-accel"),
        (Shell::Zsh, "zsh/vendor-completions/_xdna-accel"),
        (Shell::Fish, "fish/vendor_completions.d/xdna-accel.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut root, "xdna-accel", &mut script);
        outputs.add(args.share.join(path), script);
    }
    for command in root.get_subcommands().filter(|command| !command.is_hide_set()).chain([&root]) {
        let page = clap_mangen::Man::new(command.clone());
        let mut text = Vec::new();
        page.render(&mut text)?;
        outputs.add(args.share.join("man/man1").join(page.get_filename()), text);
    }
    outputs.commit()
}
