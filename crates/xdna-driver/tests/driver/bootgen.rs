//! Xilinx's `bootgen` parses our CDO and builds a PDI from it, which must equal ours byte for byte.

use std::fs;
use std::process::Command;

use xdna_array::artifact::Executable;
use xdna_array::{Op, Tile, pdi};

/// The description that mlir-aie gives it.
const BIF: &str = "all:
{
  id_code = 0x14ca8093
  extended_id_code = 0x01
  image
  {
    name=aie_image, id=0x1c000000
    { type=cdo file=design.bin }
  }
}
";

#[test]
#[ignore = "needs test tools"]
fn bootgen_builds_the_same_pdi() {
    // Every alignment of a block, and both forms of its length. bootgen would make one word a plain write.
    for words in [2, 3, 4, 5, 252, 253, 254, 4096] {
        let mut artifact = crate::loopback(64, 1);
        artifact
            .setup
            .push(Op::program(Tile::core(3, 1), 0, &crate::random_bytes(4 * words)).unwrap());
        let executable = Executable::new(artifact).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("design.bif"), BIF).unwrap();
        fs::write(path("design.bin"), pdi::write_cdo(&executable.artifact().setup).unwrap())
            .unwrap();
        let arguments = ["-arch", "versal", "-image", "design.bif", "-o", "theirs.pdi", "-w"];
        let output = Command::new("bootgen").args(arguments).current_dir(&folder).output();
        let output = output.expect("`make test` installs bootgen");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        let (ours, theirs) = (executable.pdi(), fs::read(path("theirs.pdi")).unwrap());
        assert!(pdi::parse(&theirs).unwrap() == executable.artifact().setup, "{words} words");
        assert!(ours == theirs, "{words} words");
    }
}
