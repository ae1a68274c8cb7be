//! Every operator on drawn operands and attributes, most of which are wrong.

use fastrand::Rng;

use super::{OPERATORS, Operator};
use crate::{Argument, Attribute, Constant, Declared, Model, Node};

const NUMBERS: [i64; 16] =
    [0, 1, 1, 1, 2, 2, 3, 4, -1, -1, -2, -5, 1 << 24, 1 << 31, i64::MAX, i64::MIN];
const WORDS: &str = "SAME_UPPER VALID reflect wrap edge linear cubic nearest bidirectional align_corners \
    not_larger LEFT ij,jk ...i,i->... ab,ab->ac border CRD";

fn number(random: &mut Rng) -> i64 {
    let count = if random.u8(..4) == 0 { NUMBERS.len() } else { 10 };
    NUMBERS[random.usize(..count)]
}

fn attribute(random: &mut Rng, name: &str, rank: usize) -> Attribute {
    let has = |parts: &str| parts.split(' ').any(|part| name.contains(part));
    if has("mode auto_pad direction equation policy approximate reduction")
        && !has("ceil output_mode training")
    {
        Attribute::Text(random.choice(Vec::from_iter(WORDS.split_whitespace())).unwrap().into())
    } else if has("axes pads strides dilations shape perm starts ends split output_padding") {
        let count =
            [rank.saturating_sub(2), 2 * rank.saturating_sub(2), rank, 1][random.usize(..4)];
        Attribute::Ints((0..count).map(|_| number(random)).collect())
    } else if has("alpha beta epsilon scale clip softcap gamma coeff") {
        Attribute::Float([0.0, 1.0, -2.5, f32::NAN, f32::INFINITY][random.usize(..5)])
    } else {
        Attribute::Int(number(random))
    }
}

fn drawn(random: &mut Rng, operator: &Operator) -> (Model, Vec<Argument>) {
    let (mut model, mut arguments) =
        (Model { opset: random.i64(11..=29), ..Model::default() }, Vec::new());
    let mut node = Node { op: operator.name.into(), ..Node::default() };
    let (rank, usual) = (random.usize(..6), [1, 1, 1, 2, 3, 7, 9, 10][random.usize(..8)]);
    let most = if random.bool() { 4 } else { 10 };
    for place in 0..random.usize(1..most) {
        let is_list = operator.constants.contains(&place);
        let own_rank = if is_list {
            1
        } else {
            [rank, rank, rank, 0, 1, random.usize(..5)][random.usize(..6)]
        };
        let shape: Vec<usize> = (0..own_rank)
            .map(|_| [0, 1, 1, 2, 2, 2, 2, 2, 2, 2, 3, 4][random.usize(..12)])
            .collect();
        let (name, count) = (format!("in{place}"), shape.iter().product());
        let code = if is_list { 7 } else { [usual, usual, usual, 1, 7][random.usize(..5)] };
        node.inputs.push(if place > 0 && random.u8(..8) == 0 {
            String::new()
        } else {
            name.clone()
        });
        if !is_list && random.bool() {
            model.inputs.push(Declared::new(&name, code, None));
            arguments.push(shape.into());
            continue;
        }
        let size = crate::Element::from_code(code).unwrap().bytes(1);
        let bits = |number: i64| if code == 1 { (number as f32).to_bits().into() } else { number };
        let bytes = (0..count)
            .flat_map(|_| bits(number(random)).to_le_bytes().into_iter().take(size))
            .collect();
        model.body.constants.push((name, Constant { code, shape, bytes }));
    }
    for name in operator.attributes.split_whitespace() {
        node.attributes.extend(random.bool().then(|| (name.into(), attribute(random, name, rank))));
    }
    node.outputs =
        (0..[1, 1, 1, 2][random.usize(..4)]).map(|place| format!("out{place}")).collect();
    (model.body.outputs, model.body.nodes) = (node.outputs.clone(), vec![node]);
    (model, arguments)
}

/// `XDNA_ONNX_DRAWS` gives more.
#[test]
fn no_node_panics_and_each_graph_has_the_shapes_of_its_ports() {
    let draws = std::env::var("XDNA_ONNX_DRAWS").map_or(300, |draws| draws.parse().unwrap());
    let (mut imported, mut panicked) = (0, Vec::new());
    for (operator, seed) in
        OPERATORS.values().flat_map(|operator| (0..draws).map(move |seed| (operator, seed)))
    {
        let (model, arguments) = drawn(&mut Rng::with_seed(seed), operator);
        match std::panic::catch_unwind(|| model.import(&arguments)) {
            Ok(Ok(crate::Imported { graph, outputs, .. })) => {
                let ports = outputs
                    .iter()
                    .filter(|port| !port.is_empty())
                    .map(|port| (port.element.bound(), &port.shape));
                let tensors = graph.outputs().iter().map(|&id| (graph[id].dtype, &graph[id].shape));
                assert!(ports.eq(tensors), "{model:?} {arguments:?}");
                imported += 1;
            }
            Ok(Err(_)) => {}
            Err(_) => panicked.push((operator.name, seed)),
        }
    }
    assert_eq!(panicked, []);
    assert!(imported > draws * OPERATORS.len() as u64 / 10, "only {imported} were imported");
}

#[test]
fn the_manual_lists_every_operator() {
    let manual = include_str!("../../../../docs/onnx.md");
    let section = manual.split("\n## ").find(|section| section.starts_with("Operators")).unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").nth(1));
    let mut listed: Vec<&str> =
        rows.skip(1).flat_map(|row| row.trim_end_matches(" |").split(", ")).collect();
    let mut wanted: Vec<&str> =
        crate::operators().map(|name| name.trim_start_matches("com.microsoft.")).collect();
    listed.sort_unstable();
    wanted.sort_unstable();
    assert_eq!(listed, wanted);
}
