// The entry of every core program: runs the script in data memory, then stops.
func.func @main() {
  %nowhere = arith.constant 0 : i32
  %always = arith.constant true
  %start:2 = func.call @script_start() : () -> (i32, i32)
  %end:2 = scf.while (%at = %start#0, %frame = %start#1) : (i32, i32) -> (i32, i32) {
    %opcode, %word, %next = func.call @script_fetch(%at) : (i32) -> (index, i32, i32)
    %args = func.call @script_arguments(%at) : (i32) -> i32
    %then:2 = scf.index_switch %opcode -> i32, i32
    case 1 {
      %entered:2 = func.call @script_enter(%at, %word, %next, %frame) : (i32, i32, i32, i32) -> (i32, i32)
      scf.yield %entered#0, %entered#1 : i32, i32
    }
    // The compiler adds a case here for each routine.
    default {
      %ended:2 = func.call @script_end(%frame) : (i32) -> (i32, i32)
      // Stopping here spares every other instruction a test.
      %is_over = arith.cmpi eq, %ended#0, %nowhere : i32
      scf.if %is_over {
        "aie.done"() : () -> ()
      }
      scf.yield %ended#0, %ended#1 : i32, i32
    }
    scf.condition(%always) %then#0, %then#1 : i32, i32
  } do {
  ^bb0(%at: i32, %frame: i32):
    scf.yield %at, %frame : i32, i32
  }
  return
}
