//! Multiplies two FP8 matrices of ones. The argument is examples/fp8_matmul.tosa, or its artifact.

use xdna_backend::{Backend, SimulatorOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::fs::read(std::env::args().nth(1).ok_or("which file?")?)?;
    let backend = Backend::simulator(SimulatorOptions::default())?;
    let model = backend.load(&file)?;

    let ones = vec![0x38; 256 * 256]; // 1.0 in E4M3
    let product = &model.run(&[&ones, &ones])?.outputs[0];

    assert_eq!(*product, 256_f32.to_le_bytes().repeat(256 * 256));
    println!("every element is 256");
    Ok(())
}
