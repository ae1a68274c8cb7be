// A value outlives nested real calls, and a function that nothing calls is left out.
// words at 1000: d 8 3
// absent: unused
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %in_address = arith.constant 0x70000 : i32
  %in = "aie.buffer"(%in_address) : (i32) -> memref<?xi32>
  %out_address = arith.constant 0x71000 : i32
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xi32>
  %a = memref.load %in[%c2] : memref<?xi32>
  %b = memref.load %in[%c3] : memref<?xi32>
  %x, %y = func.call @twice(%a, %b) : (i32, i32) -> (i32, i32)
  %sum = arith.addi %x, %y : i32
  memref.store %sum, %out[%c0] : memref<?xi32>
  memref.store %y, %out[%c1] : memref<?xi32>
  memref.store %b, %out[%c2] : memref<?xi32>
  return
}

func.func private @twice(%a: i32, %b: i32) -> (i32, i32) attributes {no_inline} {
  %c, %d = func.call @swap_and_add(%a, %b) : (i32, i32) -> (i32, i32)
  %e, %f = func.call @swap_and_add(%c, %d) : (i32, i32) -> (i32, i32)
  return %e, %f : i32, i32
}

func.func private @swap_and_add(%a: i32, %b: i32) -> (i32, i32) attributes {no_inline} {
  %sum = arith.addi %a, %b : i32
  return %b, %sum : i32, i32
}

func.func private @unused() attributes {no_inline} {
  "aie.done"() : () -> ()
  return
}
