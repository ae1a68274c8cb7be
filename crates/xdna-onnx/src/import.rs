//! From a model and its inputs' shapes to a graph, a node at a time.

use std::collections::HashMap;

use xdna_graph::{Graph, Quoted};

use crate::call::Call;
use crate::emit::{Emitter, Tensor};
use crate::error::{Result, refusal, require};
use crate::limits::{MAX_NESTING, MAX_SHAPE_INPUT_ELEMENTS, NEWEST_OPSET};
use crate::model::{Function, plain};
use crate::{Attribute, Body, Constant, Element, Error, Model, Node, ops};

/// What is known of an input while importing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Argument {
    /// Outermost first.
    pub shape: Vec<usize>,
    /// Its elements, if it is one of [`Model::shape_inputs`].
    pub bytes: Option<Vec<u8>>,
}

impl From<Vec<usize>> for Argument {
    fn from(shape: Vec<usize>) -> Self {
        Self { shape, bytes: None }
    }
}

/// An input or an output of the model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// Its type in the model.
    pub element: Element,
    /// Outermost first.
    pub shape: Vec<usize>,
}

impl Port {
    /// From its parts.
    pub fn new(name: &str, element: Element, shape: Vec<usize>) -> Self {
        Self { name: name.into(), element, shape }
    }

    /// The size of its elements.
    pub fn bytes(&self) -> usize {
        self.element.bytes(self.shape.iter().product())
    }

    /// Whether it has no elements, and so is not in the graph.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }
}

/// A model for one set of shapes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// It is admitted for the full target. Its inputs and outputs are the ports that are not empty.
    pub graph: Graph,
    /// In the model's order.
    pub inputs: Vec<Port>,
    /// In the model's order.
    pub outputs: Vec<Port>,
}

/// What each name stands for. `None` is the result of a node that was refused.
type Scope = HashMap<String, Option<Result<Tensor>>>;

impl Model {
    /// Finds the reasons for a refusal that hold for any shapes: types, operators and attributes.
    pub fn check(&self) -> Result<()> {
        let (importer, mut refusals) = (Importer::new(self)?, Error::default());
        for input in &self.inputs {
            Element::from_code(input.code)
                .map(drop)
                .unwrap_or_else(|error| refusals.add(input.blamed(error)));
        }
        let mut scope = self.inputs.iter().map(|input| (input.name.clone(), None)).collect();
        importer.body(&self.body, &mut scope, &[], 0).unwrap_or_else(|error| refusals.add(error));
        refusals.check()
    }

    /// The graph for these inputs, or every reason why there is none.
    pub fn import(&self, arguments: &[Argument]) -> Result<Imported> {
        let (importer, mut scope, mut refusals) =
            (Importer::new(self)?, Scope::new(), Error::default());
        importer.start(arguments, &mut scope)?;
        // An input is to blame for itself, even if nothing reads it.
        for input in &self.inputs {
            if let Some(Err(error)) =
                scope.get_mut(&input.name).and_then(|own| own.take_if(|own| own.is_err()))
            {
                refusals.add(error);
            }
        }
        let inputs: Vec<_> =
            self.inputs.iter().filter_map(|input| port(&scope, &input.name)).collect();
        importer.body(&self.body, &mut scope, &[], 0).unwrap_or_else(|error| refusals.add(error));
        let mut ids = Vec::new();
        for name in &self.body.outputs {
            let bound = look_up(&scope, name).and_then(|tensor| {
                tensor.map_or(Ok(None), |tensor| importer.emitter.output(name, &tensor))
            });
            match bound {
                Ok(id) => ids.extend(id),
                Err(error) => refusals.add(error.within(format_args!("output {}", Quoted(name)))),
            }
        }
        refusals.check()?;
        require!(!ids.is_empty(), "the model has no output with any elements");
        let outputs = self.body.outputs.iter().filter_map(|name| port(&scope, name)).collect();
        Ok(Imported { graph: importer.emitter.finish(&ids)?, inputs, outputs })
    }

    /// For each node, why it cannot be imported, if another runtime computes those that cannot.
    /// `known` gives the type's code and the shape of such a node's result, if it has them.
    pub fn survey(
        &self,
        arguments: &[Argument],
        known: impl Fn(&str) -> Option<(i64, Vec<usize>)>,
    ) -> Result<Vec<Option<Error>>> {
        let (importer, mut scope, mut verdicts) = (Importer::new(self)?, Scope::new(), Vec::new());
        importer.start(arguments, &mut scope)?;
        importer.add_constants(&self.body, &mut scope);
        for node in &self.body.nodes {
            let verdict = match importer.node(node, &mut scope, 0) {
                Ok(true) => None,
                Ok(false) => Some(refusal!("the shape of an operand is not known before the run")),
                Err(error) => Some(error),
            };
            for name in node.outputs.iter().filter(|_| verdict.is_some()) {
                let input = |(code, shape): (i64, Vec<usize>)| {
                    importer.emitter.input(name, Element::from_code(code)?, &shape)
                };
                scope.insert(name.clone(), known(name).map(input));
            }
            verdicts.push(verdict.map(|error| error.within(node)));
        }
        Ok(verdicts)
    }
}

fn port(scope: &Scope, name: &str) -> Option<Port> {
    let Tensor { element, shape, .. } = look_up(scope, name).ok()??;
    Some(Port { name: name.into(), element, shape })
}

fn look_up(scope: &Scope, name: &str) -> Result<Option<Tensor>> {
    let found = scope.get(name).ok_or_else(|| refusal!("nothing before it gives {}", Quoted(name)));
    found?.clone().transpose()
}

struct Importer<'a> {
    model: &'a Model,
    functions: HashMap<&'a str, &'a Function>,
    emitter: Emitter,
}

impl<'a> Importer<'a> {
    fn new(model: &'a Model) -> Result<Self> {
        require!(
            model.opset <= NEWEST_OPSET,
            "opset {} is newer than {NEWEST_OPSET}; export the model for an older one",
            model.opset
        );
        let functions =
            model.functions.iter().map(|function| (&function.op[..], function)).collect();
        Ok(Self { model, functions, emitter: Emitter::default() })
    }

    fn start(&self, arguments: &[Argument], scope: &mut Scope) -> Result<()> {
        let (given, wanted) = (arguments.len(), self.model.inputs.len());
        require!(given == wanted, "the model takes {wanted} inputs, not {given}");
        for (input, Argument { shape, bytes }) in self.model.inputs.iter().zip(arguments) {
            let tensor = Element::from_code(input.code).and_then(|element| {
                let tensor = self.emitter.input(&input.name, element, shape)?;
                let is_short = tensor.elements() <= MAX_SHAPE_INPUT_ELEMENTS;
                let Some(bytes) = bytes.clone().filter(|_| is_short) else { return Ok(tensor) };
                Tensor::read(&Constant {
                    code: input.code,
                    shape: shape.clone(),
                    bytes: bytes.into(),
                })
            });
            let before =
                scope.insert(input.name.clone(), Some(tensor.map_err(|error| input.blamed(error))));
            require!(before.is_none(), "two inputs are named {}", Quoted(&input.name));
        }
        Ok(())
    }

    fn add_constants(&self, body: &Body, scope: &mut Scope) {
        for (name, constant) in &body.constants {
            let tensor =
                self.emitter.constant(constant).map_err(|error| error.within(Quoted(name)));
            scope.insert(name.clone(), Some(tensor));
        }
    }

    /// Goes on past a refused node, to find every reason. `given` are a function's attributes.
    fn body(
        &self,
        body: &Body,
        scope: &mut Scope,
        given: &[(String, Attribute)],
        depth: usize,
    ) -> Result<()> {
        require!(depth <= MAX_NESTING, "branches and functions are nested over {MAX_NESTING} deep");
        self.add_constants(body, scope);
        let mut refusals = Error::default();
        for node in &body.nodes {
            self.emitter
                .spend(1 + (node.inputs.len() + node.outputs.len() + node.attributes.len()) / 8)?;
            let outcome = self.node(&resolved(node, given), scope, depth);
            if outcome != Ok(true) {
                scope.extend(node.outputs.iter().map(|name| (name.clone(), None)));
            }
            if let Err(error) = outcome {
                refusals.add(error.within(node));
            }
        }
        refusals.check()
    }

    /// Gives `false` if nothing is known to be wrong with the node, but an operand was refused.
    fn node(&self, node: &Node, scope: &mut Scope, depth: usize) -> Result<bool> {
        let (function, operator) = (self.functions.get(&node.op[..]), ops::find(&node.op));
        match (function, operator) {
            (None, None) => return Err(refusal!("{} is not supported", plain(&node.op))),
            (None, Some(operator)) => operator.check_attributes(node)?,
            (Some(_), _) => {}
        }
        let mut inputs = Vec::new();
        for name in &node.inputs {
            let tensor = if name.is_empty() { None } else { look_up(scope, name)? };
            if tensor.is_none() && !name.is_empty() {
                return Ok(false);
            }
            inputs.push(tensor);
        }
        self.emitter.name_after(node);
        let call = Call { emitter: &self.emitter, node, opset: self.model.opset, inputs };
        let results = match (function, operator) {
            (Some(function), _) => self.inline(function, &call, depth)?,
            (None, Some(operator)) if !operator.is_branch() => {
                operator.lower(&call)?.into_iter().map(Some).collect()
            }
            _ => self.branch(&call, scope, depth)?,
        };
        if let Some(extra) = (results.len()..node.outputs.len()).find(|&output| call.wants(output))
        {
            return Err(refusal!("its result {extra} is not supported"));
        }
        for (name, tensor) in node.outputs.iter().zip(results).filter(|(name, _)| !name.is_empty())
        {
            scope.insert(name.clone(), tensor.map(Ok));
        }
        Ok(true)
    }

    /// A branch sees every name outside it, and ONNX forbids it to use one again.
    fn branch(&self, call: &Call, scope: &mut Scope, depth: usize) -> Result<Vec<Option<Tensor>>> {
        let name = if call.number(0)? != 0.0 { "then_branch" } else { "else_branch" };
        let Some(Attribute::Graph(body)) = call.attribute(name) else {
            return Err(refusal!("its {name} cannot be read"));
        };
        self.body(body, scope, &[], depth + 1)?;
        body.outputs.iter().map(|name| look_up(scope, name)).collect()
    }

    fn inline(
        &self,
        function: &Function,
        call: &Call,
        depth: usize,
    ) -> Result<Vec<Option<Tensor>>> {
        let tensors = function.inputs.iter().enumerate();
        let (given, absent): (Vec<_>, Vec<_>) =
            tensors.partition(|(place, _)| call.optional(*place).is_some());
        let given =
            given.into_iter().map(|(place, name)| (name.clone(), Some(call.input(place).cloned())));
        let (mut scope, mut body) = (given.collect::<Scope>(), function.body.clone());
        self.emitter.spend(body.nodes.len() * (1 + absent.len()) + function.defaults.len())?;
        for name in body.nodes.iter_mut().flat_map(|node| &mut node.inputs) {
            if absent.iter().any(|(_, absent)| *absent == name) {
                name.clear();
            }
        }
        let attributes = [&call.node.attributes[..], &function.defaults].concat();
        self.body(&body, &mut scope, &attributes, depth + 1)?;
        body.outputs.iter().map(|name| look_up(&scope, name)).collect()
    }
}

/// The node with its references replaced by a caller's attributes, or dropped if it gave none.
fn resolved(node: &Node, given: &[(String, Attribute)]) -> Node {
    let resolve = |(name, value): &(String, Attribute)| match value {
        Attribute::Reference(wanted) => given
            .iter()
            .find(|(own, _)| own == wanted)
            .map(|(_, value)| (name.clone(), value.clone())),
        _ => Some((name.clone(), value.clone())),
    };
    Node { attributes: node.attributes.iter().filter_map(resolve).collect(), ..node.clone() }
}
