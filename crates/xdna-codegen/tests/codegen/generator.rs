//! Random programs, each as MLIR text and as closures that do the same on the host.

use std::fmt::Write;
use std::rc::Rc;

/// The memory has three areas of this many vectors: inputs, outputs, and one that is updated in place.
const AREA_VECTORS: usize = 128;
pub const MEMORY_BYTES: usize = 3 * 64 * AREA_VECTORS;

const VECTOR: &str = "vector<32xi16>";
const SUMS: &str = "vector<32xi32>";
const TYPES: [&str; 3] = ["i32", VECTOR, SUMS];

/// A scalar is lane 0. Lanes of 16 bits are kept sign-extended.
type Lanes = [i32; 32];

pub struct State {
    values: Vec<Lanes>,
    pub memory: Vec<u8>,
}

type Step = Rc<dyn Fn(&mut State)>;

/// The values in scope, by index into [`TYPES`], and the steps so far.
#[derive(Clone, Default)]
struct Scope {
    values: [Vec<usize>; 3],
    steps: Vec<Step>,
    /// The induction variables, which stay below 32.
    indices: Vec<usize>,
    /// In a `prefetch` loop, whose trips must not depend on each other.
    prefetching: bool,
}

pub struct Generator {
    random: fastrand::Rng,
    text: String,
    count: usize,
    scope: Scope,
}

const HELPER: &str =
    "func.func private @mix(%a: i32, %b: i32) -> (i32, i32) attributes {no_inline} {
  %product = arith.muli %a, %b : i32
  %sum = arith.addi %product, %b : i32
  return %sum, %a : i32, i32
}";

type Binary = (&'static str, fn(i32, i32) -> i32);

const ON_ANY_LANES: [Binary; 7] = [
    ("addi", i32::wrapping_add),
    ("subi", i32::wrapping_sub),
    ("andi", |a, b| a & b),
    ("ori", |a, b| a | b),
    ("xori", |a, b| a ^ b),
    ("maxsi", i32::max),
    ("minui", |a, b| (a as u32).min(b as u32) as i32),
];
const COMPARISONS: [Binary; 6] = [
    ("eq", |a, b| (a == b).into()),
    ("ne", |a, b| (a != b).into()),
    ("slt", |a, b| (a < b).into()),
    ("sle", |a, b| (a <= b).into()),
    ("ugt", |a, b| (a as u32 > b as u32).into()),
    ("uge", |a, b| (a as u32 >= b as u32).into()),
];
const BY_SMALL_NUMBERS: [Binary; 6] = [
    ("shli", |a, b| a << b),
    ("shrsi", |a, b| a >> b),
    ("shrui", |a, b| (a as u32 >> b) as i32),
    ("muli", i32::wrapping_mul),
    ("divui", |a, b| (a as u32 / b as u32) as i32),
    ("remui", |a, b| (a as u32 % b as u32) as i32),
];

fn run(steps: &[Step], state: &mut State) {
    steps.iter().for_each(|step| step(state));
}

fn assign(state: &mut State, targets: &[usize], sources: &[usize]) {
    let values: Vec<Lanes> = sources.iter().map(|&source| state.values[source]).collect();
    targets.iter().zip(values).for_each(|(&target, value)| state.values[target] = value);
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn names(values: &[usize]) -> String {
    list(values.iter().map(|value| format!("%{value}")))
}

/// The program of `seed`, and what it leaves of `memory`.
pub fn generate(seed: u64, memory: &[u8]) -> (String, Vec<u8>) {
    let mut generator = Generator {
        random: fastrand::Rng::with_seed(seed),
        text: String::new(),
        count: 0,
        scope: Scope::default(),
    };
    for (area, name) in ["in", "out", "both"].into_iter().enumerate() {
        let address = generator.constant(0x7_0000 + (64 * AREA_VECTORS * area) as i32);
        generator.line(format!(
            r#"%{name} = "aie.buffer"(%{address}) {{bank = {area}}} : (i32) -> memref<?xi16>"#
        ));
    }
    generator.load();
    generator.extract();
    generator.widen();
    generator.statements(0, 14);
    for _ in 0..3 {
        generator.broadcast();
        generator.store();
        generator.narrow();
        generator.store();
    }
    let mut state = State { values: vec![[0; 32]; generator.count], memory: memory.to_vec() };
    run(&generator.scope.steps, &mut state);
    (format!("func.func @main() {{\n{}return\n}}\n{HELPER}\n", generator.text), state.memory)
}

impl Generator {
    fn line(&mut self, line: String) {
        writeln!(self.text, "{line}").unwrap();
    }

    fn name(&mut self) -> usize {
        self.count += 1;
        self.count - 1
    }

    fn step(&mut self, step: impl Fn(&mut State) + 'static) {
        self.scope.steps.push(Rc::new(step));
    }

    /// A value of a type, most often a recent one.
    fn pick(&mut self, ty: usize) -> usize {
        let values = &self.scope.values[ty];
        let reach = if self.random.u8(..3) == 0 { values.len() } else { values.len().min(3) };
        values[values.len() - 1 - self.random.usize(..reach)]
    }

    fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.random.usize(..options.len())]
    }

    /// Defines a value whose lanes `lane` computes. With a type, later operations may pick it.
    fn define(
        &mut self,
        ty: Option<usize>,
        text: String,
        lane: impl Fn(&State, usize) -> i32 + 'static,
    ) -> usize {
        let name = self.name();
        self.line(format!("%{name} = {text}"));
        let fit = move |lane: i32| if ty == Some(1) { (lane as i16).into() } else { lane };
        self.step(move |state| {
            state.values[name] =
                std::array::from_fn(|at| fit(lane(state, if ty == Some(0) { 0 } else { at })))
        });
        ty.into_iter().for_each(|ty| self.scope.values[ty].push(name));
        name
    }

    fn constant(&mut self, value: i32) -> usize {
        self.define(None, format!("arith.constant {value} : i32"), move |_, _| value)
    }

    fn binary(
        &mut self,
        kept: Option<usize>,
        ty: usize,
        (name, apply): Binary,
        a: usize,
        b: usize,
    ) -> usize {
        self.define(kept, format!("arith.{name} %{a}, %{b} : {}", TYPES[ty]), move |state, at| {
            apply(state.values[a][at], state.values[b][at])
        })
    }

    fn with_constant(&mut self, operation: Binary, a: usize, constant: i32) -> usize {
        let b = self.constant(constant);
        self.binary(None, 0, operation, a, b)
    }

    /// A run-time scalar with only the bits of `mask`.
    fn masked(&mut self, mask: i32) -> usize {
        let scalar = self.pick(0);
        self.with_constant(ON_ANY_LANES[2], scalar, mask)
    }

    fn index(&mut self, scalar: usize) -> usize {
        self.define(None, format!("arith.index_cast %{scalar} : i32 to index"), move |state, _| {
            state.values[scalar][0]
        })
    }

    fn compare(&mut self, ty: usize) -> usize {
        let ((name, apply), a, b) = (self.choose(&COMPARISONS), self.pick(ty), self.pick(ty));
        self.define(
            None,
            format!("arith.cmpi {name}, %{a}, %{b} : {}", TYPES[ty]),
            move |state, at| apply(state.values[a][at], state.values[b][at]),
        )
    }

    /// The index of a vector in an area: constant, affine with a constant or a run-time stride, or anything.
    fn element(&mut self) -> usize {
        let vector = match (self.scope.indices.last().copied(), self.random.u8(..8)) {
            (Some(index), 0) => {
                let stride = self.scope.values[0][0];
                let stride = self.with_constant(ON_ANY_LANES[2], stride, 3);
                self.binary(None, 0, BY_SMALL_NUMBERS[3], index, stride)
            }
            (Some(index), 1..7) => {
                let stride = self.choose(&[1, 1, 1, 2, 3]);
                self.with_constant(BY_SMALL_NUMBERS[3], index, stride)
            }
            (_, 7) if !self.scope.values[0].is_empty() => self.masked(31),
            _ => self.constant(0),
        };
        let offset = self.choose(&[0, 0, 1, 2, 5, 30]);
        let vector = self.with_constant(ON_ANY_LANES[0], vector, offset);
        let element = self.with_constant(BY_SMALL_NUMBERS[3], vector, 32);
        self.index(element)
    }

    fn area(&mut self, usual: (&'static str, usize)) -> (&'static str, usize) {
        if self.scope.prefetching || self.random.u8(..3) > 0 { usual } else { ("both", 2) }
    }

    fn load(&mut self) {
        let ((name, area), index) = (self.area(("in", 0)), self.element());
        self.define(
            Some(1),
            format!("vector.load %{name}[%{index}] : memref<?xi16>, {VECTOR}"),
            move |state, at| {
                let byte = area * 64 * AREA_VECTORS + 2 * (state.values[index][0] as usize + at);
                i16::from_le_bytes([state.memory[byte], state.memory[byte + 1]]).into()
            },
        );
    }

    fn store(&mut self) {
        let ((name, area), index, value) = (self.area(("out", 1)), self.element(), self.pick(1));
        self.line(format!("vector.store %{value}, %{name}[%{index}] : memref<?xi16>, {VECTOR}"));
        self.step(move |state| {
            let bytes = state.values[value].map(|lane| (lane as i16).to_le_bytes());
            state.memory[area * 64 * AREA_VECTORS + 2 * state.values[index][0] as usize..][..64]
                .copy_from_slice(bytes.as_flattened());
        });
    }

    fn extract(&mut self) {
        let (vector, fixed) = (self.pick(1), self.random.i32(0..32));
        let lane = if self.scope.values[0].is_empty() || self.random.bool() {
            self.constant(fixed)
        } else {
            self.masked(31)
        };
        let lane = self.index(lane);
        let text = format!("vector.extract %{vector}[%{lane}] : i16 from {VECTOR}");
        let narrow = self.define(None, text, move |state, _| {
            state.values[vector][state.values[lane][0] as usize]
        });
        self.define(Some(0), format!("arith.extsi %{narrow} : i16 to i32"), move |state, _| {
            state.values[narrow][0]
        });
    }

    fn broadcast(&mut self) {
        let scalar = self.pick(0);
        let narrow =
            self.define(None, format!("arith.trunci %{scalar} : i32 to i16"), move |state, _| {
                state.values[scalar][0]
            });
        self.define(
            Some(1),
            format!("vector.broadcast %{narrow} : i16 to {VECTOR}"),
            move |state, _| state.values[narrow][0],
        );
    }

    fn widen(&mut self) {
        let (vector, by) = (self.pick(1), self.random.i32(0..4));
        let shift = self.constant(by);
        self.define(
            Some(2),
            format!(r#""aie.ups"(%{vector}, %{shift}) : ({VECTOR}, i32) -> {SUMS}"#),
            move |state, at| state.values[vector][at] << by,
        );
    }

    fn narrow(&mut self) {
        let (sums, shift, saturation) = (self.pick(2), self.masked(3), self.random.i32(0..2));
        let text = format!(
            r#""aie.srs"(%{sums}, %{shift}) {{saturation = {saturation}}} : ({SUMS}, i32) -> {VECTOR}"#
        );
        self.define(Some(1), text, move |state, at| {
            let lane = state.values[sums][at] >> state.values[shift][0];
            if saturation == 1 { lane.clamp(i16::MIN.into(), i16::MAX.into()) } else { lane }
        });
    }

    /// Joins two vectors and takes one back, or the same with their halves.
    fn regroup(&mut self) {
        let (a, b, half) = (self.pick(1), self.pick(1), "vector<16xi16>");
        let [low, high] = [a, b].map(|whole| {
            let index = self.random.usize(..2);
            let text =
                format!(r#""aie.part"(%{whole}) {{index = {index}}} : ({VECTOR}) -> {half}"#);
            self.define(None, text, move |state, at| state.values[whole][16 * index + at % 16])
        });
        let text = format!(r#""aie.concat"(%{low}, %{high}) : ({half}, {half}) -> {VECTOR}"#);
        self.define(Some(1), text, move |state, at| {
            state.values[if at < 16 { low } else { high }][at]
        });
    }

    fn operation(&mut self) {
        let ty = self.choose(&[0, 0, 1, 1, 1, 1, 2]);
        let (a, b) = (self.pick(ty), self.pick(ty));
        match (self.random.u8(..16), ty) {
            (0..2, _) => self.load(),
            (2..4, _) => self.store(),
            (4, 0) => self.extract(),
            (4, _) => self.broadcast(),
            (5, _) => self.widen(),
            (6, _) => self.narrow(),
            (7, 0) => {
                let (operation, fixed) = (self.choose(&BY_SMALL_NUMBERS), self.random.i32(1..12));
                let by = if self.random.bool() { self.constant(0) } else { self.masked(15) };
                let by = self.with_constant(ON_ANY_LANES[0], by, fixed);
                self.binary(Some(0), 0, operation, a, by);
            }
            (7, _) => self.regroup(),
            (8, _) => {
                let value = self.choose(&[0, 1, -1, 77, -3000, 0x7f80]);
                self.define(
                    Some(ty),
                    format!(
                        "arith.constant {} : {}",
                        if ty == 0 { value.to_string() } else { format!("dense<{value}>") },
                        TYPES[ty]
                    ),
                    move |_, _| value,
                );
            }
            (9..11, 0..2) => {
                let by_lane = ty == 1 && self.random.bool();
                let (condition, mask) =
                    (self.compare(by_lane.into()), if by_lane { "vector<32xi1>, " } else { "" });
                self.define(
                    Some(ty),
                    format!("arith.select %{condition}, %{a}, %{b} : {mask}{}", TYPES[ty]),
                    move |state, at| {
                        state.values[if state.values[condition][at] == 0 { b } else { a }][at]
                    },
                );
            }
            (9..13, 2) => {
                let mode = self.constant(0);
                let text = format!(
                    r#""aie.acc_sub"(%{a}, %{b}, %{mode}) : ({SUMS}, {SUMS}, i32) -> {SUMS}"#
                );
                self.define(Some(2), text, move |state, at| {
                    state.values[a][at].wrapping_sub(state.values[b][at])
                });
            }
            _ => {
                let operation = self.choose(&ON_ANY_LANES);
                self.binary(Some(ty), ty, operation, a, b);
            }
        }
    }

    fn statements(&mut self, depth: usize, most: usize) {
        let branches =
            depth == 0 || depth < 3 && !self.scope.prefetching && self.random.u8(..3) == 0;
        for _ in 0..self.random.usize(most / 4..=most) {
            match self.random.u8(..if depth == 0 { 12 } else { 40 }) {
                0..3 if branches => {
                    let prefetch = self.random.u8(..5) == 0;
                    self.for_loop(depth, prefetch);
                }
                3 if branches => self.choice(depth),
                4 if branches => self.while_loop(depth),
                5 if branches => self.call(),
                _ => self.operation(),
            }
        }
    }

    /// The types of a few values for control flow to carry, their text, and a name for each.
    fn carried(&mut self) -> (Vec<usize>, String, Vec<usize>) {
        let types: Vec<usize> =
            (0..self.random.usize(1..4)).map(|_| self.choose(&[0, 1, 1, 2])).collect();
        let results = types.iter().map(|_| self.name()).collect();
        (types.clone(), list(types.iter().map(|&ty| TYPES[ty])), results)
    }

    fn enter(&mut self, types: &[usize], values: &[usize]) {
        types.iter().zip(values).for_each(|(&ty, &value)| self.scope.values[ty].push(value));
    }

    fn picks(&mut self, types: &[usize]) -> Vec<usize> {
        types.iter().map(|&ty| self.pick(ty)).collect()
    }

    /// The steps of a nested region, which `prepare` starts, and the values that it ends with.
    fn region(
        &mut self,
        depth: usize,
        types: &[usize],
        prepare: impl FnOnce(&mut Self),
    ) -> (Vec<Step>, Vec<usize>) {
        let outer = self.scope.clone();
        self.scope.steps.clear();
        prepare(self);
        self.statements(depth + 1, 16);
        let yields = self.picks(types);
        (std::mem::replace(&mut self.scope, outer).steps, yields)
    }

    fn for_loop(&mut self, depth: usize, prefetch: bool) {
        let (unroll, stride, start) = (
            self.choose(&[1, 1, if prefetch { 1 } else { 2 }]),
            self.choose(&[1, 1, 1, 3]),
            self.random.i32(0..2),
        );
        let (fixed, least) = (
            self.choose(&[0, 1, 2, 3, 4, 9, 14]) % (30 / (unroll * stride)),
            self.choose(&[0, 0, 1, 2]),
        );
        let (trips, least) = if self.scope.prefetching {
            (self.constant(fixed.max(4)), 0)
        } else if self.random.bool() {
            (self.constant(fixed), 0)
        } else {
            (self.masked(3), least)
        };
        let trips = self.with_constant(ON_ANY_LANES[0], trips, least);
        let span = self.with_constant(BY_SMALL_NUMBERS[3], trips, unroll * stride);
        let (lower, upper, step) = (
            self.constant(start),
            self.with_constant(ON_ANY_LANES[0], span, start),
            self.constant(stride),
        );
        let ((types, text, results), index) = (self.carried(), self.name());
        let (first, params): (Vec<usize>, Vec<usize>) =
            (self.picks(&types), types.iter().map(|_| self.name()).collect());
        let arguments =
            list(params.iter().zip(&first).map(|(param, first)| format!("%{param} = %{first}")));
        self.line(format!("{} = scf.for %{index} = %{lower} to %{upper} step %{step} iter_args({arguments}) -> ({text}) : i32 {{", names(&results)));
        let (body, yields) = self.region(depth, &types, |this| {
            this.scope.indices.push(index);
            this.enter(&types, &params);
            if prefetch {
                this.scope.prefetching = true;
                this.load();
                this.narrow();
                this.for_loop(depth + 1, false);
            }
        });
        let hint = if prefetch {
            ", prefetch"
        } else {
            self.choose(&["", "", "", ", no_pipeline", ", max_stages = 2"])
        };
        self.line(format!(
            "scf.yield {} : {text}\n}} {{unroll = {unroll}, min_trips = {}{hint}}}",
            names(&yields),
            least * unroll
        ));
        if !prefetch {
            self.enter(&types, &results);
        }
        self.step(move |state| {
            assign(state, &params, &first);
            for value in (start..state.values[upper][0]).step_by(stride as usize) {
                state.values[index] = [value; 32];
                run(&body, state);
                assign(state, &params, &yields);
            }
            assign(state, &results, &params);
        });
    }

    /// A loop that runs its first region one to four times.
    fn while_loop(&mut self, depth: usize) {
        let ((types, text, results), left, count) = (self.carried(), self.name(), self.masked(3));
        let (first, params): (Vec<usize>, Vec<usize>) =
            (self.picks(&types), types.iter().map(|_| self.name()).collect());
        let arguments =
            list(params.iter().zip(&first).map(|(param, first)| format!("%{param} = %{first}")));
        let signature = format!("(i32, {text}) -> (i32, {text})");
        self.line(format!(
            "%left{left}, {} = scf.while (%{left} = %{count}, {arguments}) : {signature} {{",
            names(&results)
        ));
        let (body, yields) = self.region(depth, &types, |this| this.enter(&types, &params));
        let again: Vec<usize> = types.iter().map(|_| self.name()).collect();
        let typed =
            list(again.iter().zip(&types).map(|(name, &ty)| format!("%{name}: {}", TYPES[ty])));
        self.line(format!(
            "%zero{left} = arith.constant 0 : i32\n%more{left} = arith.cmpi ne, %{left}, %zero{left} : i32
            scf.condition(%more{left}) %{left}, {} : i32, {text}\n}} do {{\n^body(%was{left}: i32, {typed}):
            %one{left} = arith.constant 1 : i32\n%next{left} = arith.subi %was{left}, %one{left} : i32
            scf.yield %next{left}, {} : i32, {text}\n}}",
            names(&yields),
            names(&again)
        ));
        self.enter(&types, &results);
        self.step(move |state| {
            assign(state, &params, &first);
            for _ in 0..=state.values[count][0] {
                run(&body, state);
                assign(state, &params, &yields);
            }
            assign(state, &results, &params);
        });
    }

    /// An `scf.if`, or a sparse or dense `scf.index_switch`. The last region is the default.
    fn choice(&mut self, depth: usize) {
        let (cases, (types, text, results)) =
            (self.choose(&[&[1][..], &[1], &[0, 6], &[1, 2, 4]]), self.carried());
        let selector = if cases.len() == 1 { self.compare(0) } else { self.masked(7) };
        let head = if cases.len() == 1 {
            format!("scf.if %{selector} -> ({text})")
        } else {
            format!("scf.index_switch %{} -> {text}", self.index(selector))
        };
        self.line(format!("{} = {head}", names(&results)));
        let mut arms = Vec::new();
        for case in cases.iter().map(Some).chain([None]) {
            let label = match (cases.len(), case) {
                (1, Some(_)) => String::new(),
                (1, None) => "else".into(),
                (_, Some(case)) => format!("case {case}"),
                (_, None) => "default".into(),
            };
            self.line(format!("{label} {{"));
            let (body, yields) = self.region(depth + 1, &types, |_| ());
            self.line(format!("scf.yield {} : {text}\n}}", names(&yields)));
            arms.push((body, yields));
        }
        self.enter(&types, &results);
        self.step(move |state| {
            let (body, yields) = &arms[cases
                .iter()
                .position(|&case| case == state.values[selector][0])
                .unwrap_or(cases.len())];
            run(body, state);
            assign(state, &results, yields);
        });
    }

    fn call(&mut self) {
        let (a, b, results) = (self.pick(0), self.pick(0), [self.name(), self.name()]);
        self.line(format!(
            "{} = func.call @mix(%{a}, %{b}) : (i32, i32) -> (i32, i32)",
            names(&results)
        ));
        self.enter(&[0, 0], &results);
        self.step(move |state| {
            let (a, b) = (state.values[a][0], state.values[b][0]);
            (state.values[results[0]], state.values[results[1]]) =
                ([a.wrapping_mul(b).wrapping_add(b); 32], [a; 32]);
        });
    }
}
