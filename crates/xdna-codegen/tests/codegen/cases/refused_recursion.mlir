func.func @main() {
  func.call @again() : () -> ()
  return
}

func.func private @again() { // error: recursive
  func.call @again() : () -> ()
  return
}
