// The script interpreter's frames, and the pipes through which a core's data comes and goes.
//
// A pipe is named by the address of its state, which is four words: the slot to open next, what
// toggles that, the bytes in a message, and the position in the open message.

// Sets the interpreter's state: its next instruction, and its frame.
func.func private @go_to(%at: i32, %frame: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %address = arith.constant #INTERPRETER
  %state = "aie.buffer"(%address) : (i32) -> memref<?xi32>
  memref.store %at, %state[%c0] : memref<?xi32>
  memref.store %frame, %state[%c1] : memref<?xi32>
  return
}

// After the outermost body comes an instruction that no routine has, which stops the core.
func.func private @script_start() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %script = arith.constant #SCRIPT
  %frames = arith.constant #FRAMES
  %stop = arith.constant #STOP
  %no_routine = arith.constant 255 : i32
  %last = "aie.buffer"(%stop) : (i32) -> memref<?xi32>
  memref.store %no_routine, %last[%c0] : memref<?xi32>
  %words = "aie.buffer"(%script) : (i32) -> memref<?xi32>
  %entry = memref.load %words[%c0] : memref<?xi32>
  %runs = memref.load %words[%c1] : memref<?xi32>
  %first = arith.addi %script, %entry : i32
  func.call @write_frame(%frames, %runs, %first, %stop) : (i32, i32, i32, i32) -> ()
  func.call @go_to(%first, %frames) : (i32, i32) -> ()
  return
}

// A frame holds the runs left, the body's start, and the instruction to go on with afterwards.
func.func private @write_frame(%frame: i32, %runs: i32, %body: i32, %after: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %words = "aie.buffer"(%frame) : (i32) -> memref<?xi32>
  memref.store %runs, %words[%c0] : memref<?xi32>
  memref.store %body, %words[%c1] : memref<?xi32>
  memref.store %after, %words[%c2] : memref<?xi32>
  return
}

func.func private @script_stop() attributes {no_inline} {
  "aie.done"() : () -> ()
  return
}

// Passes an instruction. Returns its opcode, the address of its arguments, the frame, and the next instruction.
func.func private @script_fetch() -> (index, i32, i32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %four = arith.constant 4 : i32
  %address = arith.constant #INTERPRETER
  %state = "aie.buffer"(%address) : (i32) -> memref<?xi32>
  %at = memref.load %state[%c0] : memref<?xi32>
  %frame = memref.load %state[%c1] : memref<?xi32>
  %head = "aie.buffer"(%at) : (i32) -> memref<?xi8>
  %code_byte = memref.load %head[%c0] : memref<?xi8>
  %size_byte = memref.load %head[%c1] : memref<?xi8>
  %code = arith.extui %code_byte : i8 to i32
  %size = arith.extui %size_byte : i8 to i32
  %opcode = arith.index_cast %code : i32 to index
  %next = arith.addi %at, %size : i32
  memref.store %next, %state[%c0] : memref<?xi32>
  %args = arith.addi %at, %four : i32
  return %opcode, %args, %frame, %next : index, i32, i32, i32
}

// Starts a body. The top half of the instruction's first word says where that is.
func.func private @script_enter(%args: i32, %frame: i32, %next: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %script = arith.constant #SCRIPT
  %four = arith.constant 4 : i32
  %sixteen = arith.constant 16 : i32
  %frame_bytes = arith.constant 12 : i32
  %at = arith.subi %args, %four : i32
  %words = "aie.buffer"(%at) : (i32) -> memref<?xi32>
  %word = memref.load %words[%c0] : memref<?xi32>
  %runs = memref.load %words[%c1] : memref<?xi32>
  %offset = arith.shrui %word, %sixteen : i32
  %body = arith.addi %script, %offset : i32
  %inner = arith.addi %frame, %frame_bytes : i32
  func.call @write_frame(%inner, %runs, %body, %next) : (i32, i32, i32, i32) -> ()
  func.call @go_to(%body, %inner) : (i32, i32) -> ()
  return
}

// Goes round the body again, or leaves it.
func.func private @script_end(%args: i32, %frame: i32) attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %frame_bytes = arith.constant 12 : i32
  %words = "aie.buffer"(%frame) : (i32) -> memref<?xi32>
  %runs = memref.load %words[%c0] : memref<?xi32>
  %body = memref.load %words[%c1] : memref<?xi32>
  %after = memref.load %words[%c2] : memref<?xi32>
  %left = arith.subi %runs, %one : i32
  memref.store %left, %words[%c0] : memref<?xi32>
  %done = arith.cmpi eq, %left, %zero : i32
  %outer = arith.subi %frame, %frame_bytes : i32
  %next = arith.select %done, %after, %body : i32
  %next_frame = arith.select %done, %outer, %frame : i32
  func.call @go_to(%next, %next_frame) : (i32, i32) -> ()
  return
}

// The lock that counts the slots that the core may take. The next one counts those of the DMA.
func.func private @lock_of(%pipe: i32) -> i32 {
  %first_pipe = arith.constant #COLUMN_PIPE
  %first_lock = arith.constant 48 : i32
  %four = arith.constant 4 : i32
  %offset = arith.subi %pipe, %first_pipe : i32
  %number = arith.shrui %offset, %four : i32
  %lock = arith.addi %first_lock, %number : i32
  return %lock : i32
}

// Waits for the pipe's next slot, and returns its address. Turning to the other slot here hides
// behind the wait.
func.func private @open_message(%pipe: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %take_one = arith.constant -1 : i32
  %state = "aie.buffer"(%pipe) : (i32) -> memref<?xi32>
  %slot = memref.load %state[%c0] : memref<?xi32>
  %toggle = memref.load %state[%c1] : memref<?xi32>
  %lock = func.call @lock_of(%pipe) : (i32) -> i32
  "aie.acquire"(%lock, %take_one) : (i32, i32) -> ()
  %other = arith.xori %slot, %toggle : i32
  memref.store %other, %state[%c0] : memref<?xi32>
  return %slot : i32
}

// The same for a pipe that has one slot.
func.func private @open_only_slot(%pipe: i32) {
  %take_one = arith.constant -1 : i32
  %lock = func.call @lock_of(%pipe) : (i32) -> i32
  "aie.acquire"(%lock, %take_one) : (i32, i32) -> ()
  return
}

// Returns the address of the open slot. At position 0 there is none, so it opens the next.
func.func private @continue_message(%pipe: i32, %position: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %take_one = arith.constant -1 : i32
  %state = "aie.buffer"(%pipe) : (i32) -> memref<?xi32>
  %unopened = memref.load %state[%c0] : memref<?xi32>
  %toggle = memref.load %state[%c1] : memref<?xi32>
  %open = arith.xori %unopened, %toggle : i32
  %between = arith.cmpi eq, %position, %zero : i32
  %slot = arith.select %between, %unopened, %open : i32
  %lock = func.call @lock_of(%pipe) : (i32) -> i32
  scf.if %between {
    "aie.acquire"(%lock, %take_one) : (i32, i32) -> ()
    memref.store %open, %state[%c0] : memref<?xi32>
  }
  return %slot : i32
}

// Hands the open slot to the DMA.
func.func private @close_message(%pipe: i32) {
  %one = arith.constant 1 : i32
  func.call @close_messages(%pipe, %one) : (i32, i32) -> ()
  return
}

func.func private @close_messages(%pipe: i32, %count: i32) {
  %one = arith.constant 1 : i32
  %taken = func.call @lock_of(%pipe) : (i32) -> i32
  %lock = arith.addi %taken, %one : i32
  "aie.release"(%lock, %count) : (i32, i32) -> ()
  return
}

// Copies a multiple of 512 bytes between aligned addresses.
func.func private @copy_bulk(%from: i32, %to: i32, %end: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  %source = "aie.buffer"(%from) : (i32) -> memref<?xi8>
  %target = "aie.buffer"(%to) : (i32) -> memref<?xi8>
  scf.for %i = %c0 to %end step %c512 {
    scf.for %j = %c0 to %c512 step %c64 {
      %at = arith.addi %i, %j : index
      %v = vector.load %source[%at] : memref<?xi8>, vector<64xi8>
      vector.store %v, %target[%at] : memref<?xi8>, vector<64xi8>
    } {unroll}
  } {no_pipeline}
  return
}

// The same for a multiple of 64 bytes.
func.func private @copy_bytes(%from: i32, %to: i32, %bytes: i32) attributes {no_inline} {
  %c64 = arith.constant 64 : index
  %bulk_mask = arith.constant -512 : index
  %source = "aie.buffer"(%from) : (i32) -> memref<?xi8>
  %target = "aie.buffer"(%to) : (i32) -> memref<?xi8>
  %end = arith.index_cast %bytes : i32 to index
  %bulk = arith.andi %end, %bulk_mask : index
  func.call @copy_bulk(%from, %to, %bulk) : (i32, i32, index) -> ()
  scf.for %i = %bulk to %end step %c64 {
    %v = vector.load %source[%i] : memref<?xi8>, vector<64xi8>
    vector.store %v, %target[%i] : memref<?xi8>, vector<64xi8>
  } {no_pipeline}
  return
}

// Passes a multiple of 64 bytes of a pipe, seen as a stream: into %address from an input pipe, or
// from %address into the out pipe. With an address of 0 the bytes are passed over.
func.func private @pass_bytes(%pipe: i32, %address: i32, %bytes: i32) attributes {no_inline} {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %zero = arith.constant 0 : i32
  %out_pipe = arith.constant #OUT_PIPE
  %any = arith.cmpi ne, %bytes, %zero : i32
  scf.if %any {
    %done:2 = scf.while (%at = %address, %left = %bytes) : (i32, i32) -> (i32, i32) {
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
      %unwanted = arith.cmpi eq, %at, %zero : i32
      %after = arith.addi %at, %count : i32
      %next_at = arith.select %unwanted, %zero, %after : i32
      scf.if %unwanted {
      } else {
        %ring = arith.addi %slot, %position : i32
        %sending = arith.cmpi eq, %pipe, %out_pipe : i32
        %from = arith.select %sending, %at, %ring : i32
        %to = arith.select %sending, %ring, %at : i32
        func.call @copy_bytes(%from, %to, %count) : (i32, i32, i32) -> ()
      }
      scf.if %full {
        func.call @close_message(%pipe) : (i32) -> ()
      }
      %next_left = arith.subi %left, %count : i32
      %more = arith.cmpi ne, %next_left, %zero : i32
      scf.condition(%more) %next_at, %next_left : i32, i32
    } do {
    ^bb0(%at: i32, %left: i32):
      scf.yield %at, %left : i32, i32
    }
  }
  return
}

// @pass_bytes, for scripts. Results mostly leave as whole messages, which need no bookkeeping.
func.func private @pass(%pipe: i32, %address: i32, %bytes: i32) {
  %c3 = arith.constant 3 : index
  %zero = arith.constant 0 : i32
  %message_bytes = arith.constant #OUT_MESSAGE
  %out_pipe = arith.constant #OUT_PIPE
  %state = "aie.buffer"(%out_pipe) : (i32) -> memref<?xi32>
  %position = memref.load %state[%c3] : memref<?xi32>
  %other_pipe = arith.xori %pipe, %out_pipe : i32
  %unusual = arith.ori %other_pipe, %position : i32
  %starts_message = arith.cmpi eq, %unusual, %zero : i32
  %has_data = arith.cmpi ne, %address, %zero : i32
  %sends = arith.andi %starts_message, %has_data : i1
  %whole_messages = arith.subi %zero, %message_bytes : i32
  %rounded = arith.andi %bytes, %whole_messages : i32
  %sent = arith.select %sends, %rounded, %zero : i32
  %end = arith.addi %address, %sent : i32
  %size = arith.index_cast %message_bytes : i32 to index
  scf.for %from = %address to %end step %message_bytes : i32 {
    %slot = func.call @open_message(%out_pipe) : (i32) -> i32
    func.call @copy_bulk(%from, %slot, %size) : (i32, i32, index) -> ()
    func.call @close_message(%out_pipe) : (i32) -> ()
  }
  %rest = arith.subi %bytes, %sent : i32
  func.call @pass_bytes(%pipe, %end, %rest) : (i32, i32, i32) -> ()
  return
}

// Replaces the page of script with this column's next one, from a pipe that brings a whole row's.
// First comes a directory of 64 bytes. For each column it has the bytes before its page, with the
// page's size in the top half of that word, and then the bytes after its page.
func.func private @load_page(%pipe: i32, %column: index) {
  %c1 = arith.constant 1 : index
  %nowhere = arith.constant 0 : i32
  %sixteen = arith.constant 16 : i32
  %directory_bytes = arith.constant 64 : i32
  %low_half = arith.constant 0xffff : i32
  %page = arith.constant #PAGE
  func.call @pass_bytes(%pipe, %page, %directory_bytes) : (i32, i32, i32) -> ()
  %directory = "aie.buffer"(%page) : (i32) -> memref<?xi32>
  %first = arith.addi %column, %column : index
  %second = arith.addi %first, %c1 : index
  %place = memref.load %directory[%first] : memref<?xi32>
  %after = memref.load %directory[%second] : memref<?xi32>
  %before = arith.andi %place, %low_half : i32
  %bytes = arith.shrui %place, %sixteen : i32
  func.call @pass_bytes(%pipe, %nowhere, %before) : (i32, i32, i32) -> ()
  func.call @pass_bytes(%pipe, %page, %bytes) : (i32, i32, i32) -> ()
  func.call @pass_bytes(%pipe, %nowhere, %after) : (i32, i32, i32) -> ()
  return
}
