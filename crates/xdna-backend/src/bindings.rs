//! The rules that a submission's bindings must meet.

use virtio_accel_core::{AccessMode, BindingRef};

use crate::error::demand;
use crate::{Buffer, Error, Program, Queue, Role, Slot};

/// Checks the bindings, and puts them in the order of the slots.
pub(crate) fn in_order<'a>(
    queue: &Queue,
    program: &Program,
    bindings: &'a [BindingRef<'a, Buffer>],
) -> Result<Vec<&'a BindingRef<'a, Buffer>>, Error> {
    let slots = program.slots();
    let (given, most) = (bindings.len(), xdna_array::artifact::MAX_SLOTS);
    demand!(
        (1..=most).contains(&given),
        ResourceLimit,
        "a submission has 1 to {most} bindings, not {given}"
    );
    demand!(
        program.context == queue.context,
        InvalidArgument,
        "the program and the queue are of different contexts"
    );
    demand!(
        given == slots.len(),
        InvalidArgument,
        "the program has {} slots, and {given} are bound",
        slots.len()
    );
    let mut ordered = vec![None; given];
    for binding in bindings {
        let number = binding.slot as usize;
        demand!(number < given, InvalidArgument, "the program has no slot {number}");
        demand!(ordered[number].is_none(), InvalidArgument, "slot {number} is bound twice");
        check(queue, &slots[number], binding).map_err(|error| {
            Error::new(
                error.code(),
                format_args!("slot {number} ({:?}): {error}", slots[number].name),
            )
        })?;
        ordered[number] = Some(binding);
    }
    Ok(ordered.into_iter().flatten().collect())
}

fn check(queue: &Queue, slot: &Slot, binding: &BindingRef<'_, Buffer>) -> Result<(), Error> {
    let BindingRef { buffer, range, access, .. } = *binding;
    let wanted = if slot.role == Role::Input { AccessMode::Read } else { AccessMode::Write };
    demand!(access == wanted, Incompatible, "its access is {wanted:?}, not {access:?}");
    demand!(buffer.context == queue.context, InvalidArgument, "the buffer is of another context");
    demand!(
        buffer.desc.allows_access(access),
        PermissionDenied,
        "the buffer's usage does not allow {access:?}"
    );
    let (bytes, end) = (range.bytes(), range.offset.saturating_add(range.bytes()));
    demand!(
        end <= buffer.desc.bytes(),
        OutOfBounds,
        "it ends at byte {end} of a buffer of {}",
        buffer.desc.bytes()
    );
    // The rest of a last word that ends the buffer lies in the allocation's padding.
    let fits = bytes == slot.span() || bytes == slot.bytes() && end == buffer.desc.bytes();
    demand!(
        fits,
        Incompatible,
        "{bytes} bytes are bound, and the tensor has {}: bind that many rounded up to 4, or exactly that many at the end of a buffer",
        slot.bytes()
    );
    Ok(())
}
