// The entry of every core program: runs the script in data memory, then stops.
//
// Each case is one call, and no value lives across it. So the switch becomes a call through a table,
// at 16 bytes a routine. Fetching last puts the loop's jump behind the loads.
func.func @main() {
  %always = arith.constant true
  func.call @script_start() : () -> ()
  %first:4 = func.call @script_fetch() : () -> (index, i32, i32, i32)
  %last:4 = scf.while (%opcode = %first#0, %args = %first#1, %frame = %first#2, %next = %first#3)
      : (index, i32, i32, i32) -> (index, i32, i32, i32) {
    scf.index_switch %opcode
    case 0 {
      func.call @script_end(%args, %frame) : (i32, i32) -> ()
      scf.yield
    }
    case 1 {
      func.call @script_enter(%args, %frame, %next) : (i32, i32, i32) -> ()
      scf.yield
    }
    // The compiler adds a case here for each routine.
    default {
      func.call @script_stop() : () -> ()
    }
    %then:4 = func.call @script_fetch() : () -> (index, i32, i32, i32)
    scf.condition(%always) %then#0, %then#1, %then#2, %then#3 : index, i32, i32, i32
  } do {
  ^bb0(%opcode: index, %args: i32, %frame: i32, %next: i32):
    scf.yield %opcode, %args, %frame, %next : index, i32, i32, i32
  }
  return
}
