//! The device heap, from which firmware reads PDIs and streams.

use crate::Error;
use crate::client::{Client, Object};
use crate::node::Pages;
use crate::uapi::{HEAP_BYTES, OBJECT_HEAP, OBJECT_IN_HEAP};

pub(crate) struct Heap {
    client: Client,
    pages: Box<dyn Pages>,
    address: u64,
    _object: Object,
}

/// Bytes in the heap.
pub(crate) struct Block {
    pub object: Object,
    pub address: u64,
    pub bytes: usize,
}

impl Heap {
    /// Must come before any context, whose creation hands the mapping's address to firmware.
    pub fn create(client: &Client) -> Result<Self, Error> {
        let (pages, object) = Object::mapped(client, OBJECT_HEAP, HEAP_BYTES, HEAP_BYTES)?;
        Ok(Self {
            client: client.clone(),
            pages,
            address: object.device_address()?,
            _object: object,
        })
    }

    pub fn store(&mut self, bytes: &[u8]) -> Result<Block, Error> {
        let object = Object::create(&self.client, OBJECT_IN_HEAP, bytes.len() as u64)?;
        let address = object.device_address()?;
        let start = (address - self.address) as usize;
        self.pages.bytes_mut(start..start + bytes.len()).copy_from_slice(bytes);
        self.pages.flush(start..start + bytes.len());
        Ok(Block { object, address, bytes: bytes.len() })
    }
}
