//! The rules for slots, and direct binding.

use virtio_accel_core::{BackendError, Timeout};

use crate::{Rig, reason};

#[test]
fn a_slot_spans_its_tensor_rounded_up_and_touches_nothing_else() {
    let rig = Rig::new();
    let (program, input, output) =
        (rig.loopback(6), rig.buffer([1, 2, 3, 4, 5, 6, 7, 8]), rig.buffer([9; 16]));
    rig.backend
        .wait(&rig.submit(&program, (&input, 0, 8), (&output, 4, 8), Timeout::Infinite).unwrap())
        .unwrap();
    assert_eq!(rig.read(&output), Ok([9, 9, 9, 9, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 9]));
}

#[test]
fn an_exact_binding_is_accepted_only_at_the_end_of_its_buffer() {
    let rig = Rig::new();
    let (program, input, output) = (rig.loopback(6), rig.buffer([1; 6]), rig.buffer([9; 14]));
    let submit = |offset, bytes| {
        rig.submit(&program, (&input, 0, 6), (&output, offset, bytes), Timeout::Infinite)
    };
    for (offset, bytes) in
        [(0, 6), (4, 6), (0, 4), (0, 7), (0, 12), (9, 5), (1, 8), (2, 8), (3, 8), (6, 8)]
    {
        assert_eq!(
            submit(offset, bytes).unwrap_err(),
            BackendError::Incompatible,
            "{bytes} bytes at {offset}"
        );
        assert!(reason().starts_with("slot 1"), "{}", reason());
    }
    assert_eq!(submit(8, 8).unwrap_err(), BackendError::OutOfBounds);
    rig.backend.wait(&submit(8, 6).unwrap()).unwrap();
    assert_eq!(rig.read(&output), Ok([9, 9, 9, 9, 9, 9, 9, 9, 1, 1, 1, 1, 1, 1]));
}

#[test]
fn an_output_may_share_a_cache_line_with_an_input_but_not_a_byte() {
    let rig = Rig::new();
    let (program, buffer) =
        (rig.loopback(8), rig.buffer([1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0, 0, 0, 0, 0]));
    let submit =
        |offset| rig.submit(&program, (&buffer, 0, 8), (&buffer, offset, 8), Timeout::Infinite);
    assert_eq!(submit(4).unwrap_err(), BackendError::InvalidArgument);
    rig.backend.wait(&submit(8).unwrap()).unwrap();
    assert_eq!(rig.read(&buffer), Ok([1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8]));
}

#[test]
fn handles_of_another_backend_are_refused() {
    let (ours, theirs) = (Rig::new(), Rig::new());
    let (input, output) = (theirs.buffer([0; 4]), theirs.buffer([0; 4]));
    let program = theirs.loopback(4);
    let mixed = Rig { queue: theirs.queue, ..ours };
    assert_eq!(
        mixed.submit(&program, (&input, 0, 4), (&output, 0, 4), Timeout::Infinite).unwrap_err(),
        BackendError::InvalidArgument
    );
    assert_eq!(mixed.backend.warm_up(&program).unwrap_err().code(), BackendError::InvalidArgument);
}
