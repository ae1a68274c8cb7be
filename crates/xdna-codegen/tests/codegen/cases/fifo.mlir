// Nine squares, of 1.0 to 9.0, go out through the store FIFO and come back through each load FIFO.
// Their products with the first add up to 8 x (1 + ... + 8) = 288, and the ninth's is 72.
// words at 1000: 43900000 43900000
// words at 1100: 42900000
// listing: vst.push.576.conv
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %mode = arith.constant 780 : i32
  %ones = arith.constant dense<1.0> : vector<64xf32>
  %zeros = arith.constant dense<0.0> : vector<64xf32>
  %squares_address = arith.constant 0x74000 : i32
  %out_address = arith.constant 0x71000 : i32
  %squares = "aie.buffer"(%squares_address) : (i32) -> memref<?xi8>
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xf32>
  "aie.start_pushes"(%squares) : (memref<?xi8>) -> ()
  %ninth = scf.for %i = %c0 to %c8 step %c1 iter_args(%value = %ones) -> vector<64xf32> {
    "aie.push"(%value, %squares) {rounding = 12} : (vector<64xf32>, memref<?xi8>) -> ()
    %next = arith.addf %value, %ones : vector<64xf32>
    scf.yield %next : vector<64xf32>
  }
  "aie.flush"(%squares) : (memref<?xi8>) -> ()
  "aie.push"(%ninth, %squares) {rounding = 12} : (vector<64xf32>, memref<?xi8>) -> ()
  "aie.flush"(%squares) : (memref<?xi8>) -> ()

  "aie.start_pops"(%squares) {fifo = 0} : (memref<?xi8>) -> ()
  "aie.fill"(%squares) {fifo = 0} : (memref<?xi8>) -> ()
  %first = "aie.pop"(%squares) {fifo = 0} : (memref<?xi8>) -> vector<72xi8>
  "aie.start_pops"(%squares) {fifo = 1} : (memref<?xi8>) -> ()
  "aie.fill"(%squares) {fifo = 1} : (memref<?xi8>) -> ()
  %total = scf.for %i = %c0 to %c8 step %c1 iter_args(%sum = %zeros) -> vector<64xf32> { // interval: 6
    %square = "aie.pop"(%squares) {fifo = 1} : (memref<?xi8>) -> vector<72xi8>
    %next = "aie.mac"(%sum, %square, %first, %mode) : (vector<64xf32>, vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
    scf.yield %next : vector<64xf32>
  }
  vector.store %total, %out[%c0] : memref<?xf32>, vector<64xf32>

  // A pop whose result nothing reads still moves its FIFO on.
  %c7 = arith.constant 7 : index
  scf.for %i = %c0 to %c7 step %c1 {
    %unread = "aie.pop"(%squares) {fifo = 0} : (memref<?xi8>) -> vector<72xi8>
  }
  "aie.fill"(%squares) {fifo = 0} : (memref<?xi8>) -> ()
  %last = "aie.pop"(%squares) {fifo = 0} : (memref<?xi8>) -> vector<72xi8>
  %product = "aie.mul"(%last, %first, %mode) : (vector<72xi8>, vector<72xi8>, i32) -> vector<64xf32>
  vector.store %product, %out[%c64] : memref<?xf32>, vector<64xf32>
  return
}
