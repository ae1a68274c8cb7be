//! Copies MLIR's objects into [`syntax`](super::syntax). Every function needs live handles of a verified module.

use mlir_sys::*;

use super::syntax::{Attribute, Element, Operation, Region, Type, Typed};

/// The most lanes of any vector that a core holds.
const MAX_LANES: i64 = 512;

pub(super) unsafe fn bytes(text: &MlirStringRef) -> &[u8] {
    if text.length == 0 {
        &[]
    } else {
        // SAFETY: a live string has `length` bytes at `data`, which is null only if there are none.

        unsafe { std::slice::from_raw_parts(text.data.cast(), text.length) }
    }
}

unsafe fn string(text: MlirStringRef) -> String {
    // SAFETY: the string is live.
    String::from_utf8_lossy(unsafe { bytes(&text) }).into_owned()
}

pub(super) unsafe fn line(location: MlirLocation) -> u32 {
    // SAFETY: the location is live, and its kind is checked before it is read.
    unsafe {
        if mlirLocationIsAFileLineColRange(location) {
            mlirLocationFileLineColRangeGetStartLine(location) as u32
        } else {
            0
        }
    }
}

pub(super) unsafe fn block(block: MlirBlock) -> Region {
    let mut region = Region::default();
    if block.ptr.is_null() {
        return region;
    }
    // SAFETY: the block is live, indices are below their counts, and the walk stops at null.
    unsafe {
        region.arguments = (0..mlirBlockGetNumArguments(block))
            .map(|at| typed(mlirBlockGetArgument(block, at)))
            .collect();
        let mut next = mlirBlockGetFirstOperation(block);
        while !next.ptr.is_null() {
            region.operations.push(operation(next));
            next = mlirOperationGetNextInBlock(next);
        }
    }
    region
}

/// No loaded dialect branches between blocks, so only the first block of a region can run.
unsafe fn operation(op: MlirOperation) -> Operation {
    // SAFETY: the operation is live, and indices are below their counts.
    unsafe {
        Operation {
            name: string(mlirIdentifierStr(mlirOperationGetName(op))),
            line: line(mlirOperationGetLocation(op)),
            operands: (0..mlirOperationGetNumOperands(op))
                .map(|at| typed(mlirOperationGetOperand(op, at)))
                .collect(),
            results: (0..mlirOperationGetNumResults(op))
                .map(|at| typed(mlirOperationGetResult(op, at)))
                .collect(),
            attributes: (0..mlirOperationGetNumAttributes(op))
                .map(|at| mlirOperationGetAttribute(op, at))
                .map(|named| (string(mlirIdentifierStr(named.name)), attribute(named.attribute)))
                .collect(),
            regions: (0..mlirOperationGetNumRegions(op))
                .map(|at| block(mlirRegionGetFirstBlock(mlirOperationGetRegion(op, at))))
                .collect(),
        }
    }
}

unsafe fn typed(value: MlirValue) -> Typed {
    // SAFETY: the value is live.
    let ty = unsafe { type_of(mlirValueGetType(value)) };
    Typed { name: value.ptr as usize, ty: ty.unwrap_or(Type::Other) }
}

unsafe fn type_of(ty: MlirType) -> Option<Type> {
    // SAFETY: the type is live, and its kind is checked before it is read.
    unsafe {
        if mlirTypeIsAVector(ty) && mlirShapedTypeGetRank(ty) == 1 && !mlirVectorTypeIsScalable(ty)
        {
            let lanes =
                Some(mlirShapedTypeGetDimSize(ty, 0)).filter(|&lanes| lanes <= MAX_LANES)?;
            Some(Type::Vector(lanes as u32, element(mlirShapedTypeGetElementType(ty))?))
        } else if mlirTypeIsAMemRef(ty) && mlirShapedTypeGetRank(ty) == 1 {
            let flat = mlirAffineMapIsIdentity(mlirMemRefTypeGetAffineMap(ty));
            element(mlirShapedTypeGetElementType(ty))
                .filter(|lane| flat && lane.bits >= 8)
                .map(Type::Memory)
        } else {
            element(ty).map(Type::Scalar)
        }
    }
}

unsafe fn element(ty: MlirType) -> Option<Element> {
    // SAFETY: the type is live, and its kind is checked before it is read.
    unsafe {
        if mlirTypeIsAIndex(ty) {
            Some(Element { bits: 32, float: false })
        } else if mlirTypeIsAInteger(ty) && mlirIntegerTypeIsSignless(ty) {
            let bits = mlirIntegerTypeGetWidth(ty);
            [1, 8, 16, 32, 64].contains(&bits).then_some(Element { bits, float: false })
        } else if mlirTypeIsABF16(ty) {
            Some(Element::BF16)
        } else {
            mlirTypeIsAF32(ty).then_some(Element::F32)
        }
    }
}

unsafe fn attribute(attribute: MlirAttribute) -> Attribute {
    // SAFETY: the attribute is live, its kind is checked before it is read, and indices are below their counts.
    unsafe {
        let is_integer = |value| {
            mlirAttributeIsAInteger(value) && element(mlirAttributeGetType(value)).is_some()
        };
        if is_integer(attribute) {
            Attribute::Integer(mlirIntegerAttrGetValueInt(attribute))
        } else if mlirAttributeIsAFloat(attribute) {
            Attribute::Float(mlirFloatAttrGetValueDouble(attribute))
        } else if mlirAttributeIsAString(attribute) {
            Attribute::Text(string(mlirStringAttrGetValue(attribute)))
        } else if mlirAttributeIsAFlatSymbolRef(attribute) {
            Attribute::Text(string(mlirFlatSymbolRefAttrGetValue(attribute)))
        } else if mlirAttributeIsADenseI64Array(attribute) {
            let count = mlirDenseArrayGetNumElements(attribute);
            Attribute::Integers(
                (0..count).map(|at| mlirDenseI64ArrayGetElement(attribute, at)).collect(),
            )
        } else if mlirAttributeIsAArray(attribute) {
            let items = (0..mlirArrayAttrGetNumElements(attribute))
                .map(|at| mlirArrayAttrGetElement(attribute, at));
            Attribute::Integers(
                items
                    .filter(|&item| is_integer(item))
                    .map(|item| mlirIntegerAttrGetValueInt(item))
                    .collect(),
            )
        } else if mlirAttributeIsADenseIntElements(attribute)
            || mlirAttributeIsADenseFPElements(attribute)
        {
            dense(attribute)
        } else {
            Attribute::Flag
        }
    }
}

unsafe fn dense(attribute: MlirAttribute) -> Attribute {
    // SAFETY: the attribute is dense. Its raw data holds one lane if it is a splat and every lane otherwise, each in at
    // least the bytes of its element type; masks are read through the API instead.
    unsafe {
        let Some(Type::Vector(lanes, lane)) = type_of(mlirAttributeGetType(attribute)) else {
            return Attribute::Flag;
        };
        if mlirTypeIsAIndex(mlirShapedTypeGetElementType(mlirAttributeGetType(attribute))) {
            return Attribute::Flag;
        }
        if lane.bits == 1 {
            let bit = |at| {
                i64::from(mlirDenseElementsAttrGetBoolValue(attribute, at as isize)) << (at % 64)
            };
            return Attribute::Integer((0..lanes).map(bit).fold(0, |mask, bit| mask | bit));
        }
        let stored = if mlirDenseElementsAttrIsSplat(attribute) { 1 } else { lanes };
        let data = mlirDenseElementsAttrGetRawData(attribute).cast();
        Attribute::Dense(
            std::slice::from_raw_parts(data, (stored * lane.bits / 8) as usize).to_vec(),
        )
    }
}
