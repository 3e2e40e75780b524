//! The little-endian format in which values cross JNI. `Encoder.java` and `Decoder.java` mirror it.

use bytes::{Buf, BufMut};
use torchscope_torch::{Error, Kind, Result, bail};

/// Values nest no deeper than this, in either direction.
pub(crate) const MAX_DEPTH: usize = 128;

/// The first byte of a value: the ordinal of `TorchValue.Kind`.
pub(crate) mod tag {
    pub const NONE: u8 = 0;
    pub const TENSOR: u8 = 1;
    pub const BOOL: u8 = 2;
    pub const INT: u8 = 3;
    pub const DOUBLE: u8 = 4;
    pub const COMPLEX: u8 = 5;
    pub const STRING: u8 = 6;
    pub const LIST: u8 = 7;
    pub const TUPLE: u8 = 8;
    pub const DICT: u8 = 9;
    pub const DEVICE: u8 = 10;
    pub const ENUM: u8 = 11;
    pub const OBJECT: u8 = 12;
    /// No value yet, but the handle of a call that will deliver one.
    pub const PENDING: u8 = 255;
}

pub(crate) struct Reader<'m>(pub &'m [u8]);

impl<'m> Reader<'m> {
    pub fn byte(&mut self) -> Result<u8> {
        self.0.try_get_u8().map_err(truncated)
    }

    pub fn count(&mut self) -> Result<usize> {
        Ok(self.0.try_get_u32_le().map_err(truncated)? as usize)
    }

    pub fn long(&mut self) -> Result<i64> {
        self.0.try_get_i64_le().map_err(truncated)
    }

    pub fn double(&mut self) -> Result<f64> {
        self.0.try_get_f64_le().map_err(truncated)
    }

    pub fn text(&mut self) -> Result<&'m str> {
        let len = self.count()?;
        match self.0.split_off(..len).map(str::from_utf8) {
            Some(Ok(text)) => Ok(text),
            _ => bail!(Internal, "malformed text from Java"),
        }
    }

    /// Reads a count, then that many items.
    pub fn each<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }
}

fn truncated(error: bytes::TryGetError) -> Error {
    Error::new(Kind::Internal, format!("truncated message from Java: {error}"))
}

pub(crate) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn new() -> Self {
        Self(Vec::with_capacity(64))
    }

    pub fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.put_u8(byte);
        self
    }

    /// A count too large for this field also makes the message too long for a Java array.
    pub fn count(&mut self, count: usize) -> &mut Self {
        self.0.put_u32_le(u32::try_from(count).unwrap_or(u32::MAX));
        self
    }

    pub fn long(&mut self, number: i64) -> &mut Self {
        self.0.put_i64_le(number);
        self
    }

    pub fn size(&mut self, size: usize) -> &mut Self {
        self.long(i64::try_from(size).unwrap_or(i64::MAX))
    }

    pub fn double(&mut self, number: f64) -> &mut Self {
        self.0.put_f64_le(number);
        self
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.count(text.as_ref().len()).0.put_slice(text.as_ref());
        self
    }

    /// Writes a count, then the items.
    pub fn each<T>(&mut self, items: &[T], mut item: impl FnMut(&mut Self, &T)) -> &mut Self {
        self.count(items.len());
        items.iter().for_each(|one| item(self, one));
        self
    }
}
