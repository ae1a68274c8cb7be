//! Symbolic values. Two terms are equal only if their values are sure to be.

use std::collections::HashMap;

use xdna_isa::RegFile;

use crate::machine::Operand;
use crate::target::Opcode;

/// An unknown, a function, or a function applied to a term. Equal terms are stored once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Term {
    Unknown(u32),
    Symbol(u32),
    Pair(u32),
}

/// What the checker knows how to compute. It needs their names alone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Function {
    /// An instruction of an immediate or a label.
    Constant(Option<Opcode>, Operand),
    /// An instruction of a register, with the files of its result and its operand.
    Instruction(Option<Opcode>, (RegFile, RegFile)),
    /// A shift register's value as a scalar.
    FromShift,
    /// One unit of a wider result.
    Part(u8),
    /// One word of a unit.
    Word(u8),
}

#[derive(Default)]
pub(super) struct Terms {
    unknowns: u32,
    symbols: HashMap<Function, Term>,
    pairs: Vec<(Term, Term)>,
    known_pairs: HashMap<(Term, Term), Term>,
}

/// One generalisation of two lists of terms.
#[derive(Default)]
struct Meeting {
    /// For each unknown of the old list, what first stood in its place in the new one.
    partners: HashMap<u32, Term>,
    /// The term for each other pair that has met.
    results: HashMap<(Term, Term), Term>,
}

impl Terms {
    /// A value that is not known to equal any other.
    pub fn unknown(&mut self) -> Term {
        self.unknowns += 1;
        Term::Unknown(self.unknowns)
    }

    pub fn symbol(&mut self, function: Function) -> Term {
        let next = Term::Symbol(self.symbols.len() as u32);
        *self.symbols.entry(function).or_insert(next)
    }

    /// `function` applied to `argument`.
    pub fn pair(&mut self, function: Term, argument: Term) -> Term {
        *self.known_pairs.entry((function, argument)).or_insert_with(|| {
            self.pairs.push((function, argument));
            Term::Pair(self.pairs.len() as u32 - 1)
        })
    }

    pub fn apply(&mut self, function: Function, argument: Term) -> Term {
        let function = self.symbol(function);
        self.pair(function, argument)
    }

    /// The argument, if `term` is `function` of one.
    pub fn argument_of(&self, function: Function, term: Term) -> Option<Term> {
        let Term::Pair(at) = term else { return None };
        let (applied, argument) = self.pairs[at as usize];
        (self.symbols.get(&function) == Some(&applied)).then_some(argument)
    }

    /// Keeps in `old` only what is true of `new` too: which terms are equal, and which are
    /// functions of which. Says whether anything was lost.
    pub fn generalise(&mut self, old: &mut [Term], new: &[Term]) -> bool {
        let (mut meeting, mut changed) = (Meeting::default(), false);
        for (old, &new) in old.iter_mut().zip(new) {
            let general = self.meet(*old, new, &mut meeting);
            changed |= std::mem::replace(old, general) != general;
        }
        changed
    }

    fn meet(&mut self, old: Term, new: Term, meeting: &mut Meeting) -> Term {
        match old {
            Term::Unknown(name) if *meeting.partners.entry(name).or_insert(new) == new => {
                return old;
            }
            Term::Symbol(_) if old == new => return old,
            _ => {}
        }
        if let Some(&result) = meeting.results.get(&(old, new)) {
            return result;
        }
        let result = match (old, new) {
            (Term::Pair(old), Term::Pair(new)) => {
                let (old, new) = (self.pairs[old as usize], self.pairs[new as usize]);
                let function = self.meet(old.0, new.0, meeting);
                let argument = self.meet(old.1, new.1, meeting);
                self.pair(function, argument)
            }
            _ => self.unknown(),
        };
        meeting.results.insert((old, new), result);
        result
    }
}
