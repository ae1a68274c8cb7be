//! Judges a device's outputs operator by operator, so that no error compounds.
//!
//! Outputs are right if there is a value for each tensor between them and the inputs such that
//! every operator meets its rule. The device supplies those values, by running the graph again
//! with every result as an output. Where they came from does not matter to the proof.

use std::collections::HashMap;
use std::fmt::Display;

use super::pieces::{self, Piece};
use super::rules::{self, Finding, Rules};
use super::{Step, sums};
use crate::{Error, Graph, Node, TensorId, Value};

/// What an [`Audit`] concludes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Judgement {
    /// Every operator met its rule, and the outputs follow from them.
    Passed,
    /// This operator and element are wrong.
    Failed(String),
    /// Nothing is known to be wrong, and for this reason nothing is known to be right.
    Unjudged(String),
}

/// The result of [`Graph::audit`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    /// The conclusion.
    pub judgement: Judgement,
    /// The operators that met their rules.
    pub operators: usize,
    /// Those of them that were judged as block-float products, outside TOSA's bound.
    pub block_float_products: usize,
    /// The programs that the device ran for the audit.
    pub runs: usize,
    /// The operators with elements on which TOSA sets no limit, and how many each has: sums that
    /// may overflow, and the integers of NaNs.
    pub unlimited: Vec<(String, usize)>,
    /// The outputs that say nothing, since an overflow has turned finite inputs into NaN alone.
    pub unjudged_outputs: Vec<usize>,
}

impl Audit {
    /// The audit if it passed, and otherwise the reason.
    pub fn passed(self) -> Result<Self, String> {
        match self.judgement {
            Judgement::Passed => Ok(self),
            Judgement::Failed(fault) => Err(fault),
            Judgement::Unjudged(reason) => Err(format!("nothing could be judged: {reason}")),
        }
    }
}

impl Graph {
    /// Judges the outputs that a device gave for these inputs.
    ///
    /// `run` compiles a graph as this one was compiled, and runs it on the same device. It is
    /// given pieces of this graph with every result as an output. Each operator is judged on the
    /// operands that the device gave it, and `outputs` must have the same bits as the pieces.
    /// `run` is not called if the host can tell what every tensor but the outputs must be.
    pub fn audit<E: Display>(
        &self,
        inputs: &[Value],
        outputs: &[Value],
        rules: Rules,
        mut run: impl FnMut(&Graph, &[Value]) -> Result<Vec<Value>, E>,
    ) -> Result<Audit, Error> {
        self.check_inputs(inputs)?;
        self.check_values("output", self.outputs(), outputs)?;
        let graph = &self.clone().pruned();
        let pieces = pieces::cut(graph);
        let auditor = || Auditor::new(graph, inputs, outputs, rules);
        let by_host = auditor();
        let is_hidden = |node: &&Node| !by_host.given.contains_key(&node.output);
        let hidden: Vec<_> = graph.nodes().iter().filter(is_hidden).collect();
        if !hidden.iter().any(|node| rules::is_approximate(&node.op, graph[node.output].dtype)) {
            // A failure may come of a flushed subnormal, and the device can tell whose it is.
            let audit = by_host.audit(&pieces, None);
            if hidden.is_empty() || !matches!(audit.judgement, Judgement::Failed(_)) {
                return Ok(audit);
            }
        }
        let mut run = |graph: &Graph, inputs: &[Value]| {
            let outputs = run(graph, inputs).map_err(|error| format!("{error:#}"))?;
            let checked = graph.check_values("output", graph.outputs(), &outputs);
            checked.map(|()| outputs).map_err(|error| error.to_string())
        };
        Ok(auditor().audit(&pieces, Some(&mut run)))
    }
}

type Device<'a> = &'a mut dyn FnMut(&Graph, &[Value]) -> Result<Vec<Value>, String>;

/// What lies behind a tensor.
#[derive(Clone, Copy, Default)]
struct History {
    /// The first sum that may have overflowed.
    overflow: Option<TensorId>,
    /// Whether an input or a constant has an infinity or a NaN of its own.
    non_finite: bool,
}

struct Auditor<'a> {
    graph: &'a Graph,
    rules: Rules,
    /// Each output's place and value.
    given: HashMap<TensorId, (usize, &'a Value)>,
    /// By tensor, from its node until its last reader.
    values: Vec<Option<Value>>,
    histories: Vec<History>,
    audit: Audit,
}

impl<'a> Auditor<'a> {
    fn new(graph: &'a Graph, inputs: &[Value], outputs: &'a [Value], rules: Rules) -> Self {
        let mut values: Vec<_> = graph.tensors().iter().map(|each| each.constant.clone()).collect();
        for (id, value) in graph.inputs().iter().zip(inputs) {
            values[id.index()] = Some(value.clone());
        }
        let history = |value: &Option<Value>| {
            let non_finite = value.as_ref().is_some_and(|value| !all(value, f64::is_finite));
            History { overflow: None, non_finite }
        };
        Self {
            graph,
            rules,
            given: graph.outputs().iter().copied().zip(outputs.iter().enumerate()).collect(),
            histories: values.iter().map(history).collect(),
            values,
            audit: Audit {
                judgement: Judgement::Passed,
                operators: 0,
                block_float_products: 0,
                runs: 0,
                unlimited: Vec::new(),
                unjudged_outputs: Vec::new(),
            },
        }
    }

    fn audit(mut self, pieces: &[Piece], device: Option<Device>) -> Audit {
        self.audit.judgement = self.judge(pieces, device).err().unwrap_or(Judgement::Passed);
        self.audit
    }

    fn judge(&mut self, pieces: &[Piece], mut device: Option<Device>) -> Result<(), Judgement> {
        let graph = self.graph;
        let mut unread = vec![0_usize; graph.tensors().len()];
        pieces.iter().flat_map(|piece| &piece.inputs).for_each(|id| unread[id.index()] += 1);
        graph.nodes().iter().flat_map(|node| &node.inputs).for_each(|id| unread[id.index()] += 1);
        let mut release = |values: &mut [Option<Value>], read: &[TensorId]| {
            for id in read {
                unread[id.index()] -= 1;
                values[id.index()].take_if(|_| unread[id.index()] == 0);
            }
        };
        for piece in pieces {
            let results = device.as_mut().map(|device| self.run(piece, device)).transpose()?;
            let mut results = results.into_iter().flatten();
            release(&mut self.values, &piece.inputs);
            for node in &graph.nodes()[piece.nodes.clone()] {
                let result = match self.given.get(&node.output) {
                    Some(&(_, output)) if device.is_none() => Some(output.clone()),
                    _ if pieces::is_view(node) => None,
                    _ => results.next(),
                };
                self.values[node.output.index()] = Some(self.judge_node(node, result)?);
                release(&mut self.values, &node.inputs);
            }
        }
        self.find_unjudged_outputs()
    }

    fn run(&mut self, piece: &Piece, device: &mut Device) -> Result<Vec<Value>, Judgement> {
        let unjudged = |error: String| {
            let first = self.graph.describe(&self.graph.nodes()[piece.nodes.start]);
            Judgement::Unjudged(format!(
                "the operators from {first} on do not run with every result as an output: {error}"
            ))
        };
        let graph = piece.graph(self.graph).map_err(|error| unjudged(error.to_string()))?;
        let Some(graph) = graph else { return Ok(Vec::new()) };
        let inputs: Vec<_> =
            piece.inputs.iter().filter_map(|id| self.values[id.index()].clone()).collect();
        self.audit.runs += 1;
        device(&graph, &inputs).map_err(unjudged)
    }

    /// Judges a node's result, which the host computes if the device gave none, and returns it.
    fn judge_node(&mut self, node: &Node, result: Option<Value>) -> Result<Value, Judgement> {
        let operands: Vec<_> = node.inputs.iter().flat_map(|id| &self.values[id.index()]).collect();
        let (step, name) = (Step::new(self.graph, node, &operands), self.graph.describe(node));
        let (finding, result) = match result {
            Some(result) => (rules::check(step, &result, self.rules), result),
            None => (Finding::default(), step.result()),
        };
        if let Some(fault) = finding.fault {
            return Err(Judgement::Failed(format!("{name}: {fault}")));
        }
        if let Some(&(index, output)) = self.given.get(&node.output)
            && let Some(fault) = Finding::of_copy(output, &result).fault
        {
            return Err(Judgement::Failed(format!(
                "output {index}, {name}, is not what the graph gives with every result as an \
                 output: {fault}"
            )));
        }
        if finding.unjudged == result.elements() {
            return Err(Judgement::Unjudged(format!(
                "every sum of {name} overflows or has a term that is not finite; give smaller inputs"
            )));
        }
        let behind = || node.inputs.iter().map(|id| self.histories[id.index()]);
        let overflows = finding.unlimited > 0 && sums::is_sum(&node.op);
        self.histories[node.output.index()] = History {
            overflow: behind().find_map(|each| each.overflow).or(overflows.then_some(node.output)),
            non_finite: behind().any(|each| each.non_finite),
        };
        self.audit.operators += 1;
        self.audit.block_float_products += usize::from(finding.block_float);
        self.audit.unlimited.extend((finding.unlimited > 0).then_some((name, finding.unlimited)));
        Ok(result)
    }

    /// NaN follows from NaN whatever else a device gets wrong, so such outputs are no evidence.
    fn find_unjudged_outputs(&mut self) -> Result<(), Judgement> {
        let mut first = None;
        for id in self.graph.outputs() {
            let ((index, output), history) = (self.given[id], self.histories[id.index()]);
            if history.overflow.is_some() && !history.non_finite && all(output, f64::is_nan) {
                self.audit.unjudged_outputs.push(index);
                first = first.or(history.overflow);
            }
        }
        match first.and_then(|id| self.graph.producer(id)) {
            Some(node) if self.audit.unjudged_outputs.len() == self.given.len() => {
                Err(Judgement::Unjudged(format!(
                    "{} overflows, where TOSA sets no limit, and every output element after it is \
                     NaN; give smaller inputs",
                    self.graph.describe(node)
                )))
            }
            _ => Ok(()),
        }
    }
}

fn all(value: &Value, test: impl Fn(f64) -> bool) -> bool {
    (0..value.elements()).all(|index| test(value.get(index)))
}
