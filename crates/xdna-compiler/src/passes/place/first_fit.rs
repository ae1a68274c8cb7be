//! Allocation by lifetime.

use std::collections::BTreeMap;

/// So much room, from one stage to another, both included.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub first: usize,
    pub last: usize,
    pub size: usize,
}

/// The offset of each request: the lowest that is free when its life begins.
pub(super) fn first_fit(requests: &[Request]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by_key(|&number| requests[number].first);
    let (mut offsets, mut live) = (vec![0; requests.len()], BTreeMap::<usize, Request>::new());
    for number in order {
        let request = requests[number];
        live.retain(|_, other| other.last >= request.first);
        for (&start, other) in &live {
            if offsets[number] + request.size <= start {
                break;
            }
            offsets[number] = start + other.size;
        }
        live.insert(offsets[number], request);
    }
    offsets
}
