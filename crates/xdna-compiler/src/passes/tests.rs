//! The passes from a graph to a schedule, as text in and text out.

use xdna_graph::Graph;

use super::{decompose, fold_views, fuse, golden, import, layout, simplify, tile};
use crate::error::Result;
use crate::ir::Ir;
use crate::ir::function::Function;
use crate::ir::kernel::Kernel;
use crate::ir::parse::parse;
use crate::ir::schedule::Schedule;
use crate::ir::tensor::Node;
use crate::options::Options;
use crate::program::Programs;
use crate::work::Work;

type Checked<T> = std::result::Result<T, String>;

fn parsed(text: &str) -> Checked<(Work, Vec<Kernel>)> {
    let (work, kernels) = parse(text)?;
    Function::Kernels(&work, &kernels).verify().map(|()| (work, kernels))
}

fn flat(kernels: Vec<Kernel>) -> Vec<Node> {
    kernels.into_iter().flat_map(|kernel| kernel.nodes).collect()
}

/// The text of what a pass leaves. That must verify, and read back as it was printed.
fn printed(function: Function) -> String {
    let text = function.to_string();
    let (work, kernels) = parsed(&text).unwrap();
    let again = match function {
        Function::Nodes(..) => Function::Nodes(&work, &flat(kernels)).to_string(),
        Function::Kernels(..) => Function::Kernels(&work, &kernels).to_string(),
    };
    assert_eq!(again, text);
    text
}

fn check(folder: &str, pass: impl Fn(&mut Work, Vec<Node>, &Options) -> Result<Vec<Node>>) {
    golden::check(folder, |text| {
        let (mut work, kernels) = parsed(text)?;
        let nodes = pass(&mut work, flat(kernels), &Options::default())
            .map_err(|error| error.to_string())?;
        Ok(printed(Function::Nodes(&work, &nodes)))
    });
}

#[test]
fn the_verifier_names_each_broken_invariant() {
    golden::check("verify_nodes", |text| parsed(text).map(|_| "no error\n".into()));
}

#[test]
fn import() {
    golden::check("import", |text| {
        let (work, nodes, _) =
            import::run(&Graph::parse(text.as_bytes().to_vec()).unwrap(), &Options::default())
                .unwrap();
        Ok(printed(Function::Nodes(&work, &nodes)))
    });
}

#[test]
fn simplify() {
    check("simplify", |work, nodes, options| Ok(simplify::run(work, nodes, options)));
}

#[test]
fn decompose() {
    check("decompose", decompose::run);
}

#[test]
fn fold_views() {
    check("fold_views", |work, nodes, options| Ok(fold_views::run(work, nodes, options)));
}

#[test]
fn layout() {
    check("layout", layout::run);
}

#[test]
fn fuse() {
    golden::check("fuse", |text| {
        let (work, kernels) = parsed(text)?;
        Ok(printed(Function::Kernels(&work, &fuse::run(&work, flat(kernels), &Options::default()))))
    });
}

#[test]
fn tile() {
    golden::check("tile", |text| {
        let (mut work, kernels) = parsed(text)?;
        let options = Options { columns: 1, ..Options::default() };
        let (stages, _) =
            tile::run(&mut work, &kernels, &options, &mut Programs::new(false).unwrap()).unwrap();
        let schedule = Schedule::new(work, stages).unwrap();
        schedule.verify().map(|()| schedule.to_string())
    });
}

#[test]
fn every_example_reads_back_after_each_pass() {
    let examples = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let paths = examples.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let graphs: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|end| end == "tosa")).collect();
    assert!(!graphs.is_empty());
    for path in graphs {
        let (mut work, nodes, _) =
            import::run(&Graph::parse(std::fs::read(path).unwrap()).unwrap(), &Options::default())
                .unwrap();
        printed(Function::Nodes(&work, &nodes));
        let nodes = decompose::run(&mut work, nodes, &Options::default()).unwrap();
        printed(Function::Nodes(&work, &nodes));
    }
}
