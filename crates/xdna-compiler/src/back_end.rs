//! The back end's interface.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{bytes} bytes")]
    TooLarge { bytes: usize },
    #[error("{0}")]
    Invalid(String),
}
#[derive(Default)]
pub struct Options {
    pub conservative: bool,
    pub stack_address: u32,
    pub stack_bytes: u32,
}
pub struct Program {
    pub elf: Vec<u8>,
    pub text: Vec<u8>,
    pub assembly: String,
    pub mlir: String,
}
pub struct Codegen;
impl Codegen {
    pub fn new() -> Result<Self, Error> {
        Ok(Self)
    }
    pub fn compile(&self, _: &str, _: &Options) -> Result<Program, Error> {
        Err(Error::Invalid("no back end".into()))
    }
}
