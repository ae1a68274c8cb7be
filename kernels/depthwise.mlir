// Depthwise convolution. A pixel of the patch has 32 or 64 channels, one in each lane, and its sums are a row of the
// tile. %args has each tap's place in a window, in elements.

func.func private @depthwise_taps_int8(%sums_at: i32, %pixel: i32, %pixel_step: i32, %weights_at: i32, %pitch: index,
    %zero_point: i32, %taps: index, %args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c192 = arith.constant 192 : index
  %signed_halves = arith.constant 824 : i32
  %offset = func.call @splat(%zero_point) : (i32) -> vector<32xi16>
  %sums = "aie.buffer"(%sums_at) : (i32) -> memref<?xi32>
  // Another value: these stores overlap the loads of the next block.
  %results = "aie.buffer"(%sums_at) : (i32) -> memref<?xi32>
  %weights = "aie.buffer"(%weights_at) : (i32) -> memref<?xi16>
  %pixel1 = arith.addi %pixel, %pixel_step : i32
  %pixel2 = arith.addi %pixel1, %pixel_step : i32
  %pixel3 = arith.addi %pixel2, %pixel_step : i32
  %window0 = "aie.buffer"(%pixel) : (i32) -> memref<?xi8>
  %window1 = "aie.buffer"(%pixel1) : (i32) -> memref<?xi8>
  %window2 = "aie.buffer"(%pixel2) : (i32) -> memref<?xi8>
  %window3 = "aie.buffer"(%pixel3) : (i32) -> memref<?xi8>
  %start0 = vector.load %sums[%c0] : memref<?xi32>, vector<32xi32>
  %start1 = vector.load %sums[%c64] : memref<?xi32>, vector<32xi32>
  %start2 = vector.load %sums[%c128] : memref<?xi32>, vector<32xi32>
  %start3 = vector.load %sums[%c192] : memref<?xi32>, vector<32xi32>
  %total:4 = scf.for %tap = %c0 to %taps step %c1
      iter_args(%sum0 = %start0, %sum1 = %start1, %sum2 = %start2, %sum3 = %start3)
      -> (vector<32xi32>, vector<32xi32>, vector<32xi32>, vector<32xi32>) {
    %place = memref.load %args[%tap] : memref<?xi32>
    %at = arith.index_cast %place : i32 to index
    %row = arith.muli %tap, %pitch : index
    %weight = vector.load %weights[%row] : memref<?xi16>, vector<32xi16>
    %x0 = func.call @centred_bytes(%window0, %at, %offset) : (memref<?xi8>, index, vector<32xi16>) -> vector<32xi16>
    %x1 = func.call @centred_bytes(%window1, %at, %offset) : (memref<?xi8>, index, vector<32xi16>) -> vector<32xi16>
    %x2 = func.call @centred_bytes(%window2, %at, %offset) : (memref<?xi8>, index, vector<32xi16>) -> vector<32xi16>
    %x3 = func.call @centred_bytes(%window3, %at, %offset) : (memref<?xi8>, index, vector<32xi16>) -> vector<32xi16>
    %next0 = "aie.mac"(%sum0, %x0, %weight, %signed_halves) : (vector<32xi32>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi32>
    %next1 = "aie.mac"(%sum1, %x1, %weight, %signed_halves) : (vector<32xi32>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi32>
    %next2 = "aie.mac"(%sum2, %x2, %weight, %signed_halves) : (vector<32xi32>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi32>
    %next3 = "aie.mac"(%sum3, %x3, %weight, %signed_halves) : (vector<32xi32>, vector<32xi16>, vector<32xi16>, i32) -> vector<32xi32>
    scf.yield %next0, %next1, %next2, %next3 : vector<32xi32>, vector<32xi32>, vector<32xi32>, vector<32xi32>
  } {min_trips = 6}
  vector.store %total#0, %results[%c0] : memref<?xi32>, vector<32xi32>
  vector.store %total#1, %results[%c64] : memref<?xi32>, vector<32xi32>
  vector.store %total#2, %results[%c128] : memref<?xi32>, vector<32xi32>
  vector.store %total#3, %results[%c192] : memref<?xi32>, vector<32xi32>
  return
}

func.func private @centred_bytes(%bytes: memref<?xi8>, %at: index, %offset: vector<32xi16>) -> vector<32xi16> {
  %narrow = vector.load %bytes[%at] : memref<?xi8>, vector<32xi8>
  %wide = arith.extsi %narrow : vector<32xi8> to vector<32xi16>
  %centred = arith.subi %wide, %offset : vector<32xi16>
  return %centred : vector<32xi16>
}

func.func private @depthwise_taps_bf16(%sums_at: i32, %pixel: i32, %pixel_step: i32, %weights_at: i32, %pitch: index,
    %taps: index, %args: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c192 = arith.constant 192 : index
  %bf16_lanes = arith.constant 60 : i32
  %sums = "aie.buffer"(%sums_at) : (i32) -> memref<?xf32>
  %weights = "aie.buffer"(%weights_at) : (i32) -> memref<?xbf16>
  %pixel1 = arith.addi %pixel, %pixel_step : i32
  %pixel2 = arith.addi %pixel1, %pixel_step : i32
  %pixel3 = arith.addi %pixel2, %pixel_step : i32
  %window0 = "aie.buffer"(%pixel) : (i32) -> memref<?xbf16>
  %window1 = "aie.buffer"(%pixel1) : (i32) -> memref<?xbf16>
  %window2 = "aie.buffer"(%pixel2) : (i32) -> memref<?xbf16>
  %window3 = "aie.buffer"(%pixel3) : (i32) -> memref<?xbf16>
  %start0 = vector.load %sums[%c0] : memref<?xf32>, vector<32xf32>
  %start1 = vector.load %sums[%c64] : memref<?xf32>, vector<32xf32>
  %start2 = vector.load %sums[%c128] : memref<?xf32>, vector<32xf32>
  %start3 = vector.load %sums[%c192] : memref<?xf32>, vector<32xf32>
  %total:4 = scf.for %tap = %c0 to %taps step %c1
      iter_args(%sum0 = %start0, %sum1 = %start1, %sum2 = %start2, %sum3 = %start3)
      -> (vector<32xf32>, vector<32xf32>, vector<32xf32>, vector<32xf32>) {
    %place = memref.load %args[%tap] : memref<?xi32>
    %at = arith.index_cast %place : i32 to index
    %row = arith.muli %tap, %pitch : index
    %weight = vector.load %weights[%row] : memref<?xbf16>, vector<32xbf16>
    %x0 = vector.load %window0[%at] : memref<?xbf16>, vector<32xbf16>
    %x1 = vector.load %window1[%at] : memref<?xbf16>, vector<32xbf16>
    %x2 = vector.load %window2[%at] : memref<?xbf16>, vector<32xbf16>
    %x3 = vector.load %window3[%at] : memref<?xbf16>, vector<32xbf16>
    %next0 = "aie.mac"(%sum0, %x0, %weight, %bf16_lanes) : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
    %next1 = "aie.mac"(%sum1, %x1, %weight, %bf16_lanes) : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
    %next2 = "aie.mac"(%sum2, %x2, %weight, %bf16_lanes) : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
    %next3 = "aie.mac"(%sum3, %x3, %weight, %bf16_lanes) : (vector<32xf32>, vector<32xbf16>, vector<32xbf16>, i32) -> vector<32xf32>
    scf.yield %next0, %next1, %next2, %next3 : vector<32xf32>, vector<32xf32>, vector<32xf32>, vector<32xf32>
  } {min_trips = 1}
  vector.store %total#0, %sums[%c0] : memref<?xf32>, vector<32xf32>
  vector.store %total#1, %sums[%c64] : memref<?xf32>, vector<32xf32>
  vector.store %total#2, %sums[%c128] : memref<?xf32>, vector<32xf32>
  vector.store %total#3, %sums[%c192] : memref<?xf32>, vector<32xf32>
  return
}

// Adds the taps of %lines of %blocks of four windows to the sums. The steps are in bytes.
func.func private @depthwise(%patch: i32, %weights: i32, %channels: i32, %distance: i32, %lines: i32, %line_step: i32,
    %blocks: i32, %pixel_step: i32, %zero_point: i32, %taps: index, %args: memref<?xi32>, %is_float: i1) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %lanes = arith.constant 32 : i32
  %pitch = arith.index_cast %channels : i32 to index
  %block_step = arith.shli %pixel_step, %two : i32
  %all = arith.muli %lines, %blocks : i32
  %others = arith.subi %blocks, %one : i32
  %way_back = arith.muli %others, %block_step : i32
  %way_down = arith.subi %line_step, %way_back : i32
  scf.for %channel = %zero to %channels step %lanes : i32 {
    %in_halves = arith.shli %channel, %one : i32
    %in_words = arith.shli %channel, %two : i32
    %in_pixel = arith.select %is_float, %in_halves, %channel : i32
    %own_weights = arith.addi %weights, %in_halves : i32
    %corner = arith.addi %patch, %in_pixel : i32
    %end:2 = scf.for %block = %zero to %all step %one iter_args(%pixel = %corner, %left = %blocks) -> (i32, i32) : i32 {
      %rows = func.call @block_of_sums(%block, %distance) : (i32, i32) -> i32
      %sums = arith.addi %rows, %in_words : i32
      scf.if %is_float {
        func.call @depthwise_taps_bf16(%sums, %pixel, %pixel_step, %own_weights, %pitch, %taps, %args)
            : (i32, i32, i32, i32, index, index, memref<?xi32>) -> ()
      } else {
        func.call @depthwise_taps_int8(%sums, %pixel, %pixel_step, %own_weights, %pitch, %zero_point, %taps, %args)
            : (i32, i32, i32, i32, index, i32, index, memref<?xi32>) -> ()
      }
      %is_last = arith.cmpi eq, %left, %one : i32
      %way = arith.select %is_last, %way_down, %block_step : i32
      %next = arith.addi %pixel, %way : i32
      %fewer = arith.subi %left, %one : i32
      %next_left = arith.select %is_last, %blocks, %fewer : i32
      scf.yield %next, %next_left : i32, i32
    } {min_trips = 1, prefetch}
  } {min_trips = 1}
  return
}

// The weights are INT16, less their zero point. There are at least 6 taps, so that blocks can overlap.
func.func private @depthwise_int8(%patch: i32, %weights: i32, %channels: i32, %distance: i32, %lines: i32, %line_step: i32,
    %blocks: i32, %pixel_step: i32, %zero_point: i32, %taps: index, %args: memref<?xi32>) {
  %no = arith.constant false
  func.call @depthwise(%patch, %weights, %channels, %distance, %lines, %line_step, %blocks, %pixel_step, %zero_point, %taps,
      %args, %no) : (i32, i32, i32, i32, i32, i32, i32, i32, i32, index, memref<?xi32>, i1) -> ()
  return
}

func.func private @depthwise_bf16(%patch: i32, %weights: i32, %channels: i32, %distance: i32, %lines: i32, %line_step: i32,
    %blocks: i32, %pixel_step: i32, %taps: index, %args: memref<?xi32>) {
  %yes = arith.constant true
  %zero = arith.constant 0 : i32
  func.call @depthwise(%patch, %weights, %channels, %distance, %lines, %line_step, %blocks, %pixel_step, %zero, %taps,
      %args, %yes) : (i32, i32, i32, i32, i32, i32, i32, i32, i32, index, memref<?xi32>, i1) -> ()
  return
}
