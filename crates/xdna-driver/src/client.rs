//! Typed calls on a node, and the buffer objects that they create.

use std::io;
use std::sync::Arc;

use zerocopy::{FromBytes, IntoBytes};

use crate::Error;
use crate::node::{Node, Pages, Reservation};
use crate::uapi::{
    AddressRange, AddressTable, ArrayMetadata, CloseObject, CreateObject, FirmwareVersion, GetInfo,
    HUGE_PAGE_BYTES, NO_ADDRESS, OBJECT_SHARED, ObjectInfo, PAGE_BYTES, QUERY_ARRAY,
    QUERY_FIRMWARE, Request,
};

#[derive(Clone)]
pub(crate) struct Client {
    pub node: Arc<dyn Node>,
    /// Whether large buffers try for huge pages.
    pub huge_pages: bool,
}

impl Client {
    pub fn new(node: Arc<dyn Node>) -> Self {
        Self { node, huge_pages: true }
    }

    pub fn call<R: Request>(&self, request: R) -> Result<R, Error> {
        self.call_with(&mut [], |_| request)
    }

    /// Makes a call whose argument points to `indirect`. `request` is given that address.
    pub fn call_with<R: Request>(
        &self,
        indirect: &mut [u8],
        request: impl FnOnce(u64) -> R,
    ) -> Result<R, Error> {
        let mut argument = request(indirect.as_mut_ptr() as u64);
        loop {
            match self.node.ioctl(R::NUMBER, argument.as_mut_bytes(), indirect) {
                Ok(()) => return Ok(argument),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(source) => return Err(Error::Call { call: R::NAME, source }),
            }
        }
    }

    /// Makes a call that releases something, where nobody could act on a failure.
    pub fn release<R: Request>(&self, request: R) -> bool {
        self.call(request).inspect_err(|error| log::warn!("{error}")).is_ok()
    }

    pub fn array(&self) -> Result<ArrayMetadata, Error> {
        self.query(QUERY_ARRAY)
    }

    /// The firmware's version, which older drivers do not tell.
    pub fn firmware(&self) -> Option<String> {
        let FirmwareVersion { major, minor, patch, build } = self.query(QUERY_FIRMWARE).ok()?;
        Some(format!("{major}.{minor}.{patch}.{build}"))
    }

    fn query<T: FromBytes + IntoBytes>(&self, param: u32) -> Result<T, Error> {
        let mut answer = T::new_zeroed();
        let buffer_size = size_of::<T>() as u32;
        self.call_with(answer.as_mut_bytes(), |buffer| GetInfo { param, buffer_size, buffer })?;
        Ok(answer)
    }

    /// Maps whole pages of an object at an aligned address.
    pub fn map(&self, offset: u64, bytes: u64, alignment: u64) -> Result<Box<dyn Pages>, Error> {
        let (space, skip) = self.reserve(bytes, alignment)?;
        space.map(skip, offset, bytes as usize).map_err(failed_map)
    }

    /// Maps zeros on enough huge pages to hold `bytes`, and gives their address too.
    pub fn map_huge(&self, bytes: u64, alignment: u64) -> Result<(u64, Box<dyn Pages>), Error> {
        let bytes = bytes.next_multiple_of(HUGE_PAGE_BYTES);
        let (space, skip) = self.reserve(bytes, alignment.max(HUGE_PAGE_BYTES))?;
        Ok((space.address() + skip, space.map_huge(skip, bytes as usize).map_err(failed_map)?))
    }

    /// Reserves more than is needed, and says how much to skip for the alignment.
    fn reserve(&self, bytes: u64, alignment: u64) -> Result<(Box<dyn Reservation>, u64), Error> {
        let space = self.node.reserve(bytes + alignment - PAGE_BYTES).map_err(failed_map)?;
        let skip = space.address().next_multiple_of(alignment) - space.address();
        Ok((space, skip))
    }
}

fn failed_map(source: io::Error) -> Error {
    Error::Call { call: "mmap", source }
}

/// A buffer object, closed on drop.
pub(crate) struct Object {
    client: Client,
    pub handle: u32,
}

impl Object {
    pub fn create(client: &Client, kind: u32, size: u64) -> Result<Self, Error> {
        let created = client.call(CreateObject { r#type: kind, size, ..Default::default() })?;
        Ok(Self { client: client.clone(), handle: created.handle })
    }

    /// Creates an object and maps it. The driver rounds its size up to whole pages.
    pub fn mapped(
        client: &Client,
        kind: u32,
        size: u64,
        alignment: u64,
    ) -> Result<(Box<dyn Pages>, Self), Error> {
        let object = Self::create(client, kind, size)?;
        Ok((
            client.map(object.info()?.map_offset, size.next_multiple_of(PAGE_BYTES), alignment)?,
            object,
        ))
    }

    /// Lends the driver new memory on huge pages, and gives the address that the device has for it.
    ///
    /// The driver's own objects have small pages. It pins these against the memlock limit, and
    /// before Linux 6.18 refuses them (documented: `amdxdna_ubuf.c` in Linux).
    pub fn on_huge_pages(
        client: &Client,
        size: u64,
        alignment: u64,
    ) -> Result<(Box<dyn Pages>, Self, u64), Error> {
        let (address, pages) = client.map_huge(size, alignment)?;
        let table = AddressTable { dmabuf_fd: -1, num_entries: 1 };
        let range = AddressRange { vaddr: address, len: size.next_multiple_of(PAGE_BYTES) };
        let mut table = [table.as_bytes(), range.as_bytes()].concat();
        let request =
            |vaddr| CreateObject { r#type: OBJECT_SHARED, vaddr, size, ..Default::default() };
        let handle = client.call_with(&mut table, request)?.handle;
        let object = Self { client: client.clone(), handle };
        // Some drivers report no address at all for such an object: the device shares the CPU's.
        let reported = Some(object.info()?.xdna_addr).filter(|&reported| reported != NO_ADDRESS);
        Ok((pages, object, reported.unwrap_or(address)))
    }

    /// Where the device sees the object. A shared object has an address only once it is mapped.
    pub fn device_address(&self) -> Result<u64, Error> {
        let info = self.info()?;
        // Where a driver leaves `xdna_addr` unset, the device shares the address of the CPU.
        [info.xdna_addr, info.vaddr].into_iter().find(|&address| address != NO_ADDRESS).ok_or(
            Error::Call {
                call: ObjectInfo::NAME,
                source: io::Error::from_raw_os_error(libc::EFAULT),
            },
        )
    }

    fn info(&self) -> Result<ObjectInfo, Error> {
        self.client.call(ObjectInfo { handle: self.handle, ..Default::default() })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        self.client.release(CloseObject { handle: self.handle, pad: 0 });
    }
}
