//! A safe wrapper around MLIR's C API: text in, a canonical module out.
//!
//! Every MLIR handle is created, used and destroyed inside one call or owned by [`Context`], which stays on its thread.

#![allow(unsafe_code)]

mod copy;
pub(crate) mod syntax;

use std::cell::RefCell;
use std::ffi::c_void;
use std::rc::Rc;

use mlir_sys::*;

use crate::Error;

const DIALECT: &str = include_str!("../aie.irdl.mlir");

/// An MLIR context with the few dialects that kernels use. Registering all of them would add 160 MB to the binary.
pub(crate) struct Context {
    raw: MlirContext,
    diagnostics: Rc<RefCell<Vec<String>>>,
}

struct Module(MlirModule);

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is not null, is owned here, and never leaves the call that borrows its context.
        unsafe { mlirModuleDestroy(self.0) }
    }
}

impl Context {
    pub fn new() -> Result<Context, Error> {
        let diagnostics = Rc::new(RefCell::new(Vec::new()));
        // SAFETY: the handles are static, and `diagnostics` outlives the context that points to it.
        let raw = unsafe {
            let raw = mlirContextCreateWithThreading(false);
            for dialect in [
                mlirGetDialectHandle__func__(),
                mlirGetDialectHandle__arith__(),
                mlirGetDialectHandle__scf__(),
                mlirGetDialectHandle__vector__(),
                mlirGetDialectHandle__memref__(),
                mlirGetDialectHandle__irdl__(),
            ] {
                mlirDialectHandleLoadDialect(dialect, raw);
            }
            mlirContextAttachDiagnosticHandler(
                raw,
                Some(record),
                Rc::as_ptr(&diagnostics).cast_mut().cast(),
                None,
            );
            raw
        };
        let context = Context { raw, diagnostics };
        let dialect = context.parse(DIALECT)?;
        // SAFETY: the module is live, and belongs to this context.
        if unsafe { mlirLoadIRDLDialects(dialect.0) }.value == 0 {
            return Err(context.failure());
        }
        drop(dialect);
        Ok(context)
    }

    /// Parses, verifies and canonicalises `text`. Gives the module's operations and its new text.
    ///
    /// Private functions that nothing calls are dropped first.
    pub fn canonicalise(&self, text: &str) -> Result<(syntax::Region, String), Error> {
        let module = self.parse(text)?;
        // SAFETY: the module is live throughout, and the manager owns its passes and is destroyed once.
        unsafe {
            let root = mlirModuleGetOperation(module.0);
            let passes = mlirPassManagerCreate(self.raw);
            mlirPassManagerAddOwnedPass(passes, mlirCreateTransformsSymbolDCE());
            mlirPassManagerAddOwnedPass(passes, mlirCreateTransformsCanonicalizer());
            mlirPassManagerAddOwnedPass(passes, mlirCreateTransformsCSE());
            let outcome = mlirPassManagerRunOnOp(passes, root);
            mlirPassManagerDestroy(passes);
            if outcome.value == 0 {
                return Err(self.failure());
            }
            let mut printed = Vec::new();
            mlirOperationPrint(root, Some(append), (&raw mut printed).cast());
            Ok((
                copy::block(mlirModuleGetBody(module.0)),
                String::from_utf8_lossy(&printed).into_owned(),
            ))
        }
    }

    fn parse(&self, text: &str) -> Result<Module, Error> {
        // MLIR's lexer stops at a NUL just past the text.
        let terminated = [text.as_bytes(), &[0]].concat();
        self.diagnostics.borrow_mut().clear();
        // SAFETY: the context is live, and the bytes outlive the call.
        let module = unsafe {
            mlirModuleCreateParse(
                self.raw,
                MlirStringRef { data: terminated.as_ptr().cast(), length: text.len() },
            )
        };
        if module.ptr.is_null() { Err(self.failure()) } else { Ok(Module(module)) }
    }

    fn failure(&self) -> Error {
        Error::Invalid(self.diagnostics.take().join("; "))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is owned here, and no module outlives a call.
        unsafe { mlirContextDestroy(self.raw) }
    }
}

/// # Safety
/// `bytes` points to a `Vec<u8>` that nothing else borrows, and `text` is live.
unsafe extern "C" fn append(text: MlirStringRef, bytes: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { (*bytes.cast::<Vec<u8>>()).extend_from_slice(copy::bytes(&text)) }
}

/// # Safety
/// `diagnostics` points to the list of the live [`Context`] that raised `diagnostic`.
unsafe extern "C" fn record(
    diagnostic: MlirDiagnostic,
    diagnostics: *mut c_void,
) -> MlirLogicalResult {
    let mut message = Vec::new();
    // SAFETY: the caller's promise; `append` gets the vector that it expects.
    unsafe {
        mlirDiagnosticPrint(diagnostic, Some(append), (&raw mut message).cast());
        let line = copy::line(mlirDiagnosticGetLocation(diagnostic));
        let list = &*diagnostics.cast::<RefCell<Vec<String>>>();
        list.borrow_mut().push(format!("line {line}: {}", String::from_utf8_lossy(&message)));
    }
    MlirLogicalResult { value: 1 }
}
