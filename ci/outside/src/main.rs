//! Multiplies two FP8 matrices of ones. The argument is examples/fp8_matmul.tosa, or its artifact.

use xdna_backend::{Backend, SimulatorOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::fs::read(std::env::args().nth(1).ok_or("which file?")?)?;
    let backend = Backend::simulator(SimulatorOptions::default())?;
    let model = backend.load(&file)?;

    let [a, b, c] = model.slots() else { return Err("not a matmul".into()) };
    let ones = [a, b].map(|slot| vec![0x38; slot.bytes() as usize]); // 1.0 in E4M3
    let product = &model.run(&ones)?.outputs[0];

    let depth = a.shape[2] as f32;
    assert!(*product == depth.to_le_bytes().repeat(c.bytes() as usize / 4));
    println!("every element is {depth}");
    Ok(())
}
