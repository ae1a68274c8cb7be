//! Loops and branches.

use std::collections::HashSet;

use xdna_isa::Op;

use super::{Binding, Importer, values};
use crate::Error;
use crate::ir::{Block, Kind, LoopHints, Shape, Value};
use crate::mlir::syntax::{Operation, Region};

impl<'a> Importer<'a> {
    /// Imports `region` as a block of its own.
    fn block(&mut self, region: &'a Region) -> Result<Block, Error> {
        let params: Vec<Value> =
            region.arguments.iter().map(|argument| self.fresh(argument.ty)).collect();
        self.build.open();
        let yields = values(
            &self.region(region, &params.iter().map(|&param| param.into()).collect::<Vec<_>>())?,
        );
        Ok(Block { params, nodes: self.build.close(), yields })
    }

    pub(super) fn choice(
        &mut self,
        op: &'a Operation,
        selector: Value,
    ) -> Result<Vec<Binding>, Error> {
        let cases: Result<Vec<i32>, _> =
            op.integers("cases").iter().map(|&case| i32::try_from(case)).collect();
        let cases = cases.map_err(|_| op.refuse("a case does not fit 32 bits"))?;
        let is_if = op.name == "scf.if";
        if let Some(known) = self.build.values.int(selector) {
            let case = cases.iter().position(|&case| case == known).map_or(0, |at| at + 1);
            return self
                .region(&op.regions[if is_if { usize::from(known == 0) } else { case }], &[]);
        }
        let blocks =
            op.regions.iter().map(|region| self.block(region)).collect::<Result<_, _>>()?;
        Ok(self.structure(
            op,
            if is_if { Kind::If } else { Kind::Switch(cases) },
            vec![selector],
            blocks,
        ))
    }

    pub(super) fn while_loop(
        &mut self,
        op: &'a Operation,
        args: &[Binding],
    ) -> Result<Vec<Binding>, Error> {
        let blocks = vec![self.block(&op.regions[0])?, self.block(&op.regions[1])?];
        Ok(self.structure(op, Kind::While, values(args), blocks))
    }

    pub(super) fn for_loop(
        &mut self,
        op: &'a Operation,
        args: &[Binding],
    ) -> Result<Vec<Binding>, Error> {
        let [lower, upper, step] = [0, 1, 2].map(|at| args[at].value);
        op.require(
            op.operands[0].ty.bits() == 32 && !op.has("unsignedCmp"),
            "its bounds must be signed `index` or `i32`",
        )?;
        op.require(
            self.build.values.int(step).is_none_or(|step| step > 0),
            "its step must be positive",
        )?;
        let count = |name| {
            let given =
                op.integer(name).map(|count| i32::try_from(count).ok().filter(|&count| count >= 0));
            given
                .map(|count| count.ok_or_else(|| op.refuse(format!("`{name}` is out of range"))))
                .transpose()
        };
        let (unroll, min_trips) = (count("unroll")?, count("min_trips")?.unwrap_or(0));
        let factor = unroll.unwrap_or(1).max(1);
        let trips = self.trip_count(lower, upper, step);
        let known = self.build.values.int(trips).map(|trips| trips.max(0));
        if op.has("unroll") && unroll.is_none() || known.is_some_and(|trips| trips <= factor) {
            let trips = known.ok_or_else(|| op.refuse("`unroll` needs a constant trip count"))?;
            return self.unrolled(op, lower, step, trips, args[3..].to_vec());
        }
        op.require(
            known.is_none_or(|trips| trips % factor == 0),
            "the trip count is not a multiple of `unroll`",
        )?;

        let trip = self.build.fresh(Shape::Scalar);
        let carried: Vec<Value> = op.results.iter().map(|result| self.fresh(result.ty)).collect();
        let stride = self.build.scale(step, factor);
        let trips = self.trip_count(lower, upper, stride);
        self.build.open();
        let advance = self.build.mul(trip, stride);
        let first = self.build.add(lower, advance);
        let yields = values(&self.unrolled(
            op,
            first,
            step,
            factor,
            carried.iter().map(|&value| value.into()).collect(),
        )?);
        let mut body =
            Block { params: [&[trip], &carried[..]].concat(), nodes: self.build.close(), yields };
        if body.is_straight() {
            self.reduce_strength(&mut body);
        } else if op.has("prefetch") {
            self.hoist(&mut body);
        }
        let hints = LoopHints {
            line: op.line,
            min_trips: (known.unwrap_or(min_trips) as u32).div_ceil(factor as u32),
            max_stages: if op.has("no_pipeline") {
                0
            } else {
                count("max_stages")?.unwrap_or(i32::MAX) as u32
            },
            prefetch: op.has("prefetch"),
            run_ahead: count("run_ahead")?.unwrap_or(0) as u32,
            interval: count("interval")?.unwrap_or(0) as u32,
        };
        Ok(self.structure(
            op,
            Kind::For(hints),
            [&[trips], &values(&args[3..])[..]].concat(),
            vec![body],
        ))
    }

    fn unrolled(
        &mut self,
        op: &'a Operation,
        first: Value,
        step: Value,
        copies: i32,
        mut carried: Vec<Binding>,
    ) -> Result<Vec<Binding>, Error> {
        for copy in 0..copies {
            let advance = self.build.scale(step, copy);
            carried.insert(0, self.build.add(first, advance).into());
            carried = self.region(&op.regions[0], &carried)?;
        }
        Ok(carried)
    }

    /// The number of trips, or something below 1 if there is none. The bounds are less than 2^31 apart.
    fn trip_count(&mut self, lower: Value, upper: Value, step: Value) -> Value {
        let build = &mut self.build;
        let distance = build.sub(upper, lower);
        let mut form = build.linear(distance);
        let known = build.values.int(step).filter(|&step| step > 0);
        if let Some(step) =
            known.filter(|step| form.terms.values().all(|coefficient| coefficient % step == 0))
        {
            form.terms.values_mut().for_each(|coefficient| *coefficient /= step);
            form.constant =
                (i64::from(form.constant) + i64::from(step) - 1).div_euclid(step.into()) as i32;
            // Dividing each term is exact only if the sum did not wrap, which holds for one term.
            if step == 1 || form.terms.len() <= 1 {
                return if step == 1 { distance } else { build.evaluate(&form) };
            }
        }
        let (zero, one) = (build.int(0), build.int(1));
        let slack = build.sub(step, one);
        let padded = build.add(distance, slack);
        if let Some(power) = known.filter(|step| step.count_ones() == 1) {
            let count = build.int(power.trailing_zeros() as i32);
            return build.shift_right(padded, count, true);
        }
        let (quotient, runs) =
            (build.divide(padded, step), build.compare(Op::Lt, true, zero, distance));
        build.select(runs, quotient, zero)
    }

    /// Hoists what a loop does not change, and gives the values that it does.
    fn hoist(&mut self, body: &mut Block) -> HashSet<Value> {
        let mut varying: HashSet<Value> = body.params.iter().copied().collect();
        for node in std::mem::take(&mut body.nodes) {
            if node.is_pure() && !node.args.iter().any(|arg| varying.contains(arg)) {
                self.build.push(node);
            } else {
                varying.extend(&node.results);
                body.nodes.push(node);
            }
        }
        varying
    }

    /// Gives each affine address of an innermost loop its start and its step.
    fn reduce_strength(&mut self, body: &mut Block) {
        let varying = self.hoist(body);
        for node in &mut body.nodes {
            let Kind::Instr(template) = &mut node.kind else { continue };
            let (Some(access), [.., base, step]) = (&mut template.access, &mut node.args[..])
            else {
                continue;
            };
            if let Some((start, each)) = self.build.progression(*base, body.params[0], &varying) {
                let (start, offset) = self.build.split(start);
                (*base, *step) = (start, self.build.evaluate(&each));
                access.offset = access.offset.wrapping_add(offset);
            }
        }
    }
}
