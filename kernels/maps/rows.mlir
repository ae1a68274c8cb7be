// Copies the rows that indices name, between those that a core holds and a chunk that passes by. An index out of range
// matches no row of any chunk.

// Row i of %held becomes the row of %chunk that index i names. Each index is then made to count from the next chunk.
func.func private @take_named_rows(%held: i32, %chunk: i32, %indices: memref<?xi32>, %count: index, %rows: i32, %bytes: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %end = scf.for %i = %c0 to %count step %c1 iter_args(%to = %held) -> i32 {
    %row = memref.load %indices[%i] : memref<?xi32>
    %later = arith.subi %row, %rows : i32
    memref.store %later, %indices[%i] : memref<?xi32>
    %is_here = arith.cmpi ult, %row, %rows : i32
    scf.if %is_here {
      %offset = arith.muli %row, %bytes : i32
      %from = arith.addi %chunk, %offset : i32
      func.call @move_bytes(%to, %from, %bytes) : (i32, i32, i32) -> ()
    }
    %next = arith.addi %to, %bytes : i32
    scf.yield %next : i32
  } {min_trips = 1}
  return
}

// Each of the %count rows of %chunk goes where the next index says, if that is among the %rows of %held. %state has the
// number of the first of those, and how many indices have been used.
func.func private @put_named_rows(%held: i32, %chunk: i32, %indices: memref<?xi32>, %count: index, %rows: i32, %bytes: i32,
    %state: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %first_row = memref.load %state[%c0] : memref<?xi32>
  %used = memref.load %state[%c1] : memref<?xi32>
  %first = arith.index_cast %used : i32 to index
  %last = arith.addi %first, %count : index
  %used_after = arith.index_cast %last : index to i32
  memref.store %used_after, %state[%c1] : memref<?xi32>
  %end = scf.for %i = %first to %last step %c1 iter_args(%from = %chunk) -> i32 {
    %index = memref.load %indices[%i] : memref<?xi32>
    %row = arith.subi %index, %first_row : i32
    %is_here = arith.cmpi ult, %row, %rows : i32
    scf.if %is_here {
      %offset = arith.muli %row, %bytes : i32
      %to = arith.addi %held, %offset : i32
      func.call @move_bytes(%to, %from, %bytes) : (i32, i32, i32) -> ()
    }
    %next = arith.addi %from, %bytes : i32
    scf.yield %next : i32
  } {min_trips = 1}
  return
}
