//! Which nodes to claim, and in which groups.

use std::collections::{BTreeMap, HashMap, HashSet};

use xdna_onnx::{Argument, Declared, Error, Model, Node};

use crate::Result;

/// Sizes to try for a dynamic dimension, from its tensor's rank and its axis: for text, for a picture,
/// for a language model with an empty cache, and for anything else.
const SAMPLES: [fn(usize, usize) -> usize; 4] = [
    |_, axis| if axis == 0 { 1 } else { 32 },
    |_, axis| [1, 3, 224][axis.min(2)],
    |rank, axis| usize::from((rank, axis) != (4, 2)),
    |_, _| 1,
];

/// For each node, why it is left to the CPU. The real shapes come only with a run, so a model with
/// dynamic dimensions is tried on a few, and the best counts.
pub fn survey(mut model: Model, values: &HashMap<String, Declared>) -> Result<Vec<Option<Error>>> {
    let made: HashSet<&String> = model.body.nodes.iter().flat_map(|node| &node.outputs).collect();
    let mut inputs: Vec<&Declared> =
        values.values().filter(|value| !made.contains(&value.name)).collect();
    inputs.sort_by_key(|input| &input.name);
    // One of unknown rank is left out, and its readers are refused.
    model.inputs = inputs.into_iter().filter(|input| input.shape.is_some()).cloned().collect();
    let (mut tried, mut best) = (Vec::new(), None::<Vec<Option<Error>>>);
    let refused = |verdicts: &[Option<Error>]| verdicts.iter().flatten().count();
    for sample in SAMPLES {
        let mut sizes = BTreeMap::new();
        for input in &model.inputs {
            let rank = input.shape.as_ref().map_or(0, Vec::len);
            sizes.extend(
                (0..rank).filter_map(|axis| Some((input.name_of(axis)?, sample(rank, axis)))),
            );
        }
        if tried.contains(&sizes) || best.as_ref().is_some_and(|best| refused(best) == 0) {
            continue;
        }
        let sized = |value: &Declared| value.sized(|name| sizes.get(name).copied());
        let arguments: Vec<Argument> =
            model.inputs.iter().filter_map(sized).map(Argument::from).collect();
        let known =
            |name: &str| values.get(name).and_then(|value| Some((value.code, sized(value)?)));
        let verdicts = model.survey(&arguments, known).map_err(|error| error.to_string())?;
        best = best.into_iter().chain([verdicts]).min_by_key(|verdicts| refused(verdicts));
        tried.push(sizes);
    }
    Ok(best.unwrap_or_default())
}

/// The claimed nodes, in as few groups as the others allow: no path leaves a group and comes back.
pub fn groups(nodes: &[Node], is_claimed: &[bool]) -> Vec<Vec<usize>> {
    // The device's turns are the even ones, and the CPU's the odd ones.
    let (mut turns, mut groups) = (HashMap::new(), BTreeMap::<usize, Vec<usize>>::new());
    for (index, (node, &is_claimed)) in nodes.iter().zip(is_claimed).enumerate() {
        let ready =
            node.inputs.iter().filter_map(|name| turns.get(name)).copied().max().unwrap_or(1);
        let turn = ready + usize::from((ready % 2 == 0) != is_claimed);
        turns.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (name, turn)));
        if is_claimed {
            groups.entry(turn).or_default().push(index);
        }
    }
    groups.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_through_the_cpu_splits_a_group() {
        let node = |(inputs, output): (&str, &str)| {
            let mut node = Node::new("", "Add");
            (node.inputs, node.outputs) =
                (inputs.chars().map(String::from).collect(), vec![output.into()]);
            node
        };
        let nodes =
            [("x", "a"), ("x", "b"), ("ab", "c"), ("c", "d"), ("cd", "e"), ("x", "f")].map(node);
        assert_eq!(
            groups(&nodes, &[true, false, true, false, true, true]),
            [vec![0, 2, 5], vec![4]]
        );
        assert_eq!(groups(&nodes, &[true; 6]), [Vec::from_iter(0..6)]);
    }
}
