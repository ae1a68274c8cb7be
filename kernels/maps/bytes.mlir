// Moves bytes at any alignment, within a core's memory and out of its pipes.

// Whether each lane of a vector comes before lane %count, which is from 0 to 64.
func.func private @lanes_before(%count: i32) -> vector<64xi1> {
  %lanes = arith.constant 64 : i32
  %none = arith.constant dense<0> : vector<64xi8>
  %all = arith.constant dense<1> : vector<64xi8>
  %rest = arith.subi %lanes, %count : i32
  %marks = "aie.shift"(%all, %none, %rest) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
  %before = arith.cmpi ult, %none, %marks : vector<64xi8>
  return %before : vector<64xi1>
}

// Copies one byte or more, and changes no other. The two ends share no vector. It may read 64 bytes
// before the source if the target is further into its vector, and 128 after.
func.func private @move_bytes(%to: i32, %from: i32, %bytes: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1 : i32
  %within = arith.constant 63 : i32
  %whole = arith.constant -64 : i32
  %lead = arith.andi %to, %within : i32
  %first = arith.subi %to, %lead : i32
  %matching = arith.subi %from, %lead : i32
  %phase = arith.andi %matching, %within : i32
  %base = arith.subi %matching, %phase : i32
  %span = arith.addi %lead, %bytes : i32
  %last_byte = arith.subi %span, %one : i32
  %last_vector = arith.andi %last_byte, %whole : i32
  %trail = arith.subi %span, %last_vector : i32
  %last = arith.index_cast %last_vector : i32 to index
  %source = "aie.buffer"(%base) : (i32) -> memref<?xi8>
  %target = "aie.buffer"(%first) : (i32) -> memref<?xi8>
  %head = vector.load %target[%c0] : memref<?xi8>, vector<64xi8>
  %tail = vector.load %target[%last] : memref<?xi8>, vector<64xi8>
  %before = func.call @lanes_before(%lead) : (i32) -> vector<64xi1>
  %start = func.call @shifted_vector(%source, %c0, %phase) : (memref<?xi8>, index, i32) -> vector<64xi8>
  %opening = arith.select %before, %head, %start : vector<64xi1>, vector<64xi8>
  %closing = scf.for %i = %c0 to %last step %c64 iter_args(%ready = %opening) -> vector<64xi8> {
    vector.store %ready, %target[%i] : memref<?xi8>, vector<64xi8>
    %following = arith.addi %i, %c64 : index
    %next = func.call @shifted_vector(%source, %following, %phase) : (memref<?xi8>, index, i32) -> vector<64xi8>
    scf.yield %next : vector<64xi8>
  }
  %inside = func.call @lanes_before(%trail) : (i32) -> vector<64xi1>
  %closed = arith.select %inside, %closing, %tail : vector<64xi1>, vector<64xi8>
  vector.store %closed, %target[%last] : memref<?xi8>, vector<64xi8>
  return
}

// The 64 bytes from %phase bytes after the aligned index %at.
func.func private @shifted_vector(%source: memref<?xi8>, %at: index, %phase: i32) -> vector<64xi8> {
  %c64 = arith.constant 64 : index
  %after = arith.addi %at, %c64 : index
  %low = vector.load %source[%at] : memref<?xi8>, vector<64xi8>
  %high = vector.load %source[%after] : memref<?xi8>, vector<64xi8>
  %bytes = "aie.shift"(%low, %high, %phase) : (vector<64xi8>, vector<64xi8>, i32) -> vector<64xi8>
  return %bytes : vector<64xi8>
}

// Copies %planes of %rows of %bytes.
func.func private @move_rows(%to: i32, %from: i32, %bytes: i32, %rows: index, %to_step: i32, %from_step: i32,
    %planes: index, %plane_to_step: i32, %plane_from_step: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %after:2 = scf.for %plane = %c0 to %planes step %c1 iter_args(%plane_to = %to, %plane_from = %from) -> (i32, i32) {
    %ends:2 = scf.for %row = %c0 to %rows step %c1 iter_args(%row_to = %plane_to, %row_from = %plane_from) -> (i32, i32) {
      %next_to = arith.addi %row_to, %to_step : i32
      %next_from = arith.addi %row_from, %from_step : i32
      func.call @move_bytes(%row_to, %row_from, %bytes) : (i32, i32, i32) -> ()
      scf.yield %next_to, %next_from : i32, i32
    } {min_trips = 1}
    %next_to = arith.addi %plane_to, %plane_to_step : i32
    %next_from = arith.addi %plane_from, %plane_from_step : i32
    scf.yield %next_to, %next_from : i32, i32
  } {min_trips = 1}
  return
}

// Copies runs of %bytes from any alignment to multiples of 32 bytes, and fills each up to %filled
// bytes with zeros. There are %lines of %runs. It may read 128 bytes past a run.
func.func private @spread(%to: i32, %from: i32, %bytes: i32, %filled: i32, %runs: i32, %to_step: i32, %from_step: i32,
    %lines: i32, %line_to_step: i32, %line_from_step: i32) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %unit = arith.constant 32 : i32
  %within = arith.constant 63 : i32
  %whole = arith.constant -64 : i32
  %zeros = arith.constant dense<0> : vector<64xi8>
  scf.for %done = %zero to %filled step %unit : i32 {
    %left = arith.subi %bytes, %done : i32
    %some = arith.maxsi %left, %zero : i32
    %count = arith.minsi %some, %unit : i32
    %kept = func.call @lanes_before(%count) : (i32) -> vector<64xi1>
    %first_to = arith.addi %to, %done : i32
    %first_from = arith.addi %from, %done : i32
    %after:2 = scf.for %line = %zero to %lines step %one iter_args(%line_to = %first_to, %line_from = %first_from) -> (i32, i32) : i32 {
      %ends:2 = scf.for %run = %zero to %runs step %one iter_args(%run_to = %line_to, %run_from = %line_from) -> (i32, i32) : i32 {
        %base = arith.andi %run_from, %whole : i32
        %phase = arith.andi %run_from, %within : i32
        %source = "aie.buffer"(%base) : (i32) -> memref<?xi8>
        %target = "aie.buffer"(%run_to) : (i32) -> memref<?xi8>
        %shifted = func.call @shifted_vector(%source, %c0, %phase) : (memref<?xi8>, index, i32) -> vector<64xi8>
        %masked = arith.select %kept, %shifted, %zeros : vector<64xi1>, vector<64xi8>
        %low = "aie.part"(%masked) {index = 0} : (vector<64xi8>) -> vector<32xi8>
        vector.store %low, %target[%c0] : memref<?xi8>, vector<32xi8>
        %next_to = arith.addi %run_to, %to_step : i32
        %next_from = arith.addi %run_from, %from_step : i32
        scf.yield %next_to, %next_from : i32, i32
      } {min_trips = 1}
      %next_to = arith.addi %line_to, %line_to_step : i32
      %next_from = arith.addi %line_from, %line_from_step : i32
      scf.yield %next_to, %next_from : i32, i32
    } {min_trips = 1}
  } {min_trips = 1}
  return
}

// Copies the next %bytes of a store, whose first word is the address of those.
func.func private @copy_next(%store: memref<?xi32>, %to: i32, %bytes: i32) {
  %c0 = arith.constant 0 : index
  %from = memref.load %store[%c0] : memref<?xi32>
  %next = arith.addi %from, %bytes : i32
  memref.store %next, %store[%c0] : memref<?xi32>
  func.call @copy_bytes(%from, %to, %bytes) : (i32, i32, i32) -> ()
  return
}

// Takes %rows of one byte or more from an input pipe, wherever in a message that stands.
func.func private @take(%pipe: i32, %to: i32, %bytes: i32, %rows: i32, %pitch: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %end = scf.for %row = %zero to %rows step %one iter_args(%at = %to) -> i32 : i32 {
    func.call @take_bytes(%pipe, %at, %bytes) : (i32, i32, i32) -> ()
    %next = arith.addi %at, %pitch : i32
    scf.yield %next : i32
  } {min_trips = 1}
  return
}

func.func private @take_bytes(%pipe: i32, %to: i32, %bytes: i32) {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %zero = arith.constant 0 : i32
  %within = arith.constant 63 : i32
  %done:2 = scf.while (%at = %to, %left = %bytes) : (i32, i32) -> (i32, i32) {
    %state = "aie.buffer"(%pipe) : (i32) -> memref<?xi32>
    %size = memref.load %state[%c2] : memref<?xi32>
    %position = memref.load %state[%c3] : memref<?xi32>
    %slot = func.call @continue_message(%pipe, %position) : (i32, i32) -> i32
    %room = arith.subi %size, %position : i32
    %count = arith.minui %room, %left : i32
    %advanced = arith.addi %position, %count : i32
    %full = arith.cmpi eq, %advanced, %size : i32
    %next_position = arith.select %full, %zero, %advanced : i32
    memref.store %next_position, %state[%c3] : memref<?xi32>
    %from = arith.addi %slot, %position : i32
    %ends = arith.ori %at, %from : i32
    %all = arith.ori %ends, %count : i32
    %odd = arith.andi %all, %within : i32
    %is_aligned = arith.cmpi eq, %odd, %zero : i32
    scf.if %is_aligned {
      func.call @copy_bytes(%from, %at, %count) : (i32, i32, i32) -> ()
    } else {
      func.call @move_bytes(%at, %from, %count) : (i32, i32, i32) -> ()
    }
    scf.if %full {
      func.call @close_message(%pipe) : (i32) -> ()
    }
    %next_at = arith.addi %at, %count : i32
    %next_left = arith.subi %left, %count : i32
    %more = arith.cmpi ne, %next_left, %zero : i32
    scf.condition(%more) %next_at, %next_left : i32, i32
  } do {
  ^bb0(%at: i32, %left: i32):
    scf.yield %at, %left : i32, i32
  }
  return
}
