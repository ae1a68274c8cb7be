//! The kernel's ioctl interface.
//!
//! Documented: `include/uapi/drm/amdxdna_accel.h` in amd/xdna-driver, and Linux's `drm.h`. Fields keep
//! the kernel's names, so that a test can compare each offset with the header.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The argument of one ioctl.
pub(crate) trait Request: FromBytes + IntoBytes + Immutable {
    const NAME: &str;
    const NUMBER: u32;
}

const WRITE: u32 = 1;
const READ_WRITE: u32 = 3;

const fn number(direction: u32, index: u32, bytes: usize) -> u32 {
    direction << 30 | (bytes as u32) << 16 | (b'd' as u32) << 8 | index
}

macro_rules! structures {
    ($($name:ident = $kernel:literal $(, $call:literal $direction:ident $index:literal)? {
        $($field:ident: $type:ty),* $(,)?
    })*) => {
        $(
            #[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
            #[repr(C)]
            pub(crate) struct $name {
                $(pub $field: $type),*
            }
            $(impl Request for $name {
                const NAME: &str = $call;
                const NUMBER: u32 = number($direction, $index, size_of::<Self>());
            })?
        )*

        /// Every structure, as `layout.json` writes it.
        #[cfg(test)]
        fn layouts() -> serde_json::Value {
            serde_json::json!({$($kernel: {
                $("call": $call, "number": format!("{:#010X}", <$name as Request>::NUMBER),)?
                "bytes": size_of::<$name>(),
                "offsets": {$(
                    stringify!($field).trim_start_matches("r#"): std::mem::offset_of!($name, $field)
                ),*},
            }),*})
        }
    };
}

structures! {
    CreateContext = "amdxdna_drm_create_hwctx", "AMDXDNA_CREATE_HWCTX" READ_WRITE 0x40 {
        ext: u64, ext_flags: u64, qos_p: u64, umq_bo: u32, log_buf_bo: u32, max_opc: u32,
        num_tiles: u32, mem_size: u32, umq_doorbell: u32, handle: u32, syncobj_handle: u32,
    }
    DestroyContext = "amdxdna_drm_destroy_hwctx", "AMDXDNA_DESTROY_HWCTX" READ_WRITE 0x41 {
        handle: u32, pad: u32,
    }
    ConfigureContext = "amdxdna_drm_config_hwctx", "AMDXDNA_CONFIG_HWCTX" READ_WRITE 0x42 {
        handle: u32, param_type: u32, param_val: u64, param_val_size: u32, pad: u32,
    }
    CreateObject = "amdxdna_drm_create_bo", "AMDXDNA_CREATE_BO" READ_WRITE 0x43 {
        flags: u64, vaddr: u64, size: u64, r#type: u32, handle: u32,
    }
    // Its entries follow it.
    AddressTable = "amdxdna_drm_va_tbl" {
        dmabuf_fd: i32, num_entries: u32,
    }
    AddressRange = "amdxdna_drm_va_entry" {
        vaddr: u64, len: u64,
    }
    ObjectInfo = "amdxdna_drm_get_bo_info", "AMDXDNA_GET_BO_INFO" READ_WRITE 0x44 {
        ext: u64, ext_flags: u64, handle: u32, pad: u32, map_offset: u64, vaddr: u64, xdna_addr: u64,
    }
    Execute = "amdxdna_drm_exec_cmd", "AMDXDNA_EXEC_CMD" READ_WRITE 0x46 {
        ext: u64, ext_flags: u64, hwctx: u32, r#type: u32, cmd_handles: u64, args: u64,
        cmd_count: u32, arg_count: u32, seq: u64,
    }
    GetInfo = "amdxdna_drm_get_info", "AMDXDNA_GET_INFO" READ_WRITE 0x47 {
        param: u32, buffer_size: u32, buffer: u64,
    }
    CloseObject = "drm_gem_close", "GEM_CLOSE" WRITE 0x09 {
        handle: u32, pad: u32,
    }
    DestroySyncobj = "drm_syncobj_destroy", "SYNCOBJ_DESTROY" READ_WRITE 0xC0 {
        handle: u32, pad: u32,
    }
    // Linux 6.7 appended a field. DRM zero-extends the shorter form, so this one works everywhere.
    TimelineWait = "drm_syncobj_timeline_wait", "SYNCOBJ_TIMELINE_WAIT" READ_WRITE 0xCA {
        handles: u64, points: u64, timeout_nsec: i64, count_handles: u32, flags: u32,
        first_signaled: u32, pad: u32,
    }
    QualityOfService = "amdxdna_qos_info" {
        gops: u32, fps: u32, dma_bandwidth: u32, latency: u32, frame_exec_time: u32, priority: u32,
    }
    UnitList = "amdxdna_hwctx_param_config_cu" {
        num_cus: u16, pad: [u16; 3],
    }
    Unit = "amdxdna_cu_config" {
        cu_bo: u32, cu_func: u8, pad: [u8; 3],
    }
    TileMetadata = "amdxdna_drm_query_aie_tile_metadata" {
        row_count: u16, row_start: u16, dma_channel_count: u16, lock_count: u16,
        event_reg_count: u16, pad: [u16; 3],
    }
    ArrayMetadata = "amdxdna_drm_query_aie_metadata" {
        col_size: u32, cols: u16, rows: u16, version: [u32; 2],
        core: TileMetadata, mem: TileMetadata, shim: TileMetadata,
    }
    FirmwareVersion = "amdxdna_drm_query_firmware_version" {
        major: u32, minor: u32, patch: u32, build: u32,
    }
}

/// What a [`TimelineWait`] on one syncobj points to.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct WaitTarget {
    pub point: u64,
    pub syncobj: u32,
    pub pad: u32,
}

macro_rules! constants {
    ($($name:ident = $kernel:literal $value:literal;)*) => {
        $(pub(crate) const $name: u32 = $value;)*

        #[cfg(test)]
        fn constants() -> serde_json::Value {
            serde_json::json!({$($kernel: $name),*})
        }
    };
}

constants! {
    OBJECT_SHARED = "AMDXDNA_BO_SHMEM" 1;
    OBJECT_HEAP = "AMDXDNA_BO_DEV_HEAP" 2;
    OBJECT_IN_HEAP = "AMDXDNA_BO_DEV" 3;
    OBJECT_COMMAND = "AMDXDNA_BO_CMD" 4;
    QUERY_ARRAY = "DRM_AMDXDNA_QUERY_AIE_METADATA" 1;
    QUERY_FIRMWARE = "DRM_AMDXDNA_QUERY_FIRMWARE_VERSION" 8;
    CONFIGURE_UNITS = "DRM_AMDXDNA_HWCTX_CONFIG_CU" 0;
    SUBMIT_BUFFER = "AMDXDNA_CMD_SUBMIT_EXEC_BUF" 0;
    WAIT_FOR_SUBMIT = "DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT" 2;
}

/// The address of an object that has none yet.
pub(crate) const NO_ADDRESS: u64 = u64::MAX;

// Documented: `drivers/accel/amdxdna/{aie2_ctx.c,aie2_pci.h,amdxdna_ctx.c}` in amd/xdna-driver.
pub(crate) const PAGE_BYTES: u64 = 4096;
pub(crate) const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// The size of the heap, and the alignment that firmware needs of its mapping.
pub(crate) const HEAP_BYTES: u64 = 64 << 20;
pub(crate) const MAX_UNITS: usize = 32;
pub(crate) const MAX_IN_FLIGHT: usize = 4;
pub(crate) const MAX_LISTED_OBJECTS: usize = 4095;

#[cfg(test)]
mod tests;
