//! The instruction sets, and the few things that differ between them.
#![allow(unsafe_code, reason = "masked loads and stores take pointers")]

use pulp::Simd;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
}

impl InstructionSet {
    /// All that this processor has, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let all =
            [pulp::x86::V4::try_new().map(Self::Avx512), pulp::x86::V3::try_new().map(Self::Avx2)];
        #[cfg(target_arch = "aarch64")]
        let all = [pulp::aarch64::Neon::try_new().map(Self::Neon)];
        all.into_iter().flatten()
    }

    /// In lower case, as PyTorch's `ATEN_CPU_CAPABILITY` has it.
    pub fn name(self) -> &'static str {
        dispatch!(self, simd => simd.name())
    }
}

/// Evaluates an expression with `simd` bound to an [`Isa`], so it is compiled once for each.
macro_rules! dispatch {
    ($set:expr, $simd:ident => $body:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::InstructionSet::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::InstructionSet::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::InstructionSet::Neon($simd) => $body,
        }
    };
}
pub(crate) use dispatch;

/// Compiles a block with the instruction set switched on. Whatever it calls on vectors must be
/// `#[inline(always)]`, closures included, or each instruction becomes a call.
macro_rules! vectorized {
    ($simd:expr, $body:block) => {
        pulp::Simd::vectorize(
            $simd,
            #[inline(always)]
            move || $body,
        )
    };
}
pub(crate) use vectorized;

/// The most floats in a vector of any instruction set.
pub(crate) const MOST_LANES: usize = 16;

/// What the kernels need beyond `pulp`'s portable operations.
pub(crate) trait Isa: Simd {
    const LANES: usize = Self::F32_LANES;
    /// The vectors in a row of a matrix product's tile. Six such rows fill the registers.
    const TILE_VECTORS: usize = Self::REGISTER_COUNT / 8;

    fn name(self) -> &'static str;

    /// Interleaves the lanes: `[a0, b0, a1, b1, ...]`, over two vectors.
    fn zip(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2];

    /// Starts to fetch a line into the second-level cache. The address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const f32) {}

    /// `first` where it is the greater, and otherwise `second`, which may be NaN.
    #[inline(always)]
    fn greater_or(self, first: Self::f32s, second: Self::f32s) -> Self::f32s {
        self.select_f32s(self.less_than_f32s(second, first), first, second)
    }

    /// `first` where it is the lesser, and otherwise `second`, which may be NaN.
    #[inline(always)]
    fn lesser_or(self, first: Self::f32s, second: Self::f32s) -> Self::f32s {
        self.select_f32s(self.less_than_f32s(first, second), first, second)
    }

    /// Whether it has the next three, which take lanes for integers. Without them, int8 is no faster than float32.
    const HAS_PAIR_PRODUCTS: bool = false;

    /// Widens the low or the high byte of each 16-bit lane, with its sign.
    fn widen_bytes(self, _words: Self::f32s, _is_high: bool) -> Self::f32s {
        unreachable!("no weight is packed as int8")
    }

    /// Adds the products of two pairs of 16-bit lanes to each 32-bit lane.
    fn add_pair_products(self, _sums: Self::f32s, _a: Self::f32s, _b: Self::f32s) -> Self::f32s {
        unreachable!("no weight is packed as int8")
    }

    fn integers_to_floats(self, _integers: Self::f32s) -> Self::f32s {
        unreachable!("no weight is packed as int8")
    }

    /// Loads fewer floats than a vector has, and zeros.
    ///
    /// # Safety
    /// `count` floats from `from` on are valid for reading.
    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> Self::f32s {
        // SAFETY: by the caller's promise, as the other lanes are not touched.
        unsafe { self.mask_load_ptr_f32s(self.first_lanes(count).into(), from) }
    }

    /// # Safety
    /// `count` floats from `to` on are valid for writing, and fewer than a vector has.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize, values: Self::f32s) {
        // SAFETY: by the caller's promise, as the other lanes are not touched.
        unsafe { self.mask_store_ptr_f32s(self.first_lanes(count).into(), to, values) }
    }

    #[inline(always)]
    fn first_lanes(self, count: usize) -> Self::m32s {
        self.mask_between_m32s(0, count as u32).mask()
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::_MM_HINT_T1;

    use pulp::bytemuck::cast;
    use pulp::x86::{V3, V4};

    use super::Isa;

    impl Isa for V4 {
        fn name(self) -> &'static str {
            "avx512"
        }

        const HAS_PAIR_PRODUCTS: bool = true;

        #[inline(always)]
        fn widen_bytes(self, words: Self::f32s, is_high: bool) -> Self::f32s {
            let raised = if is_high {
                cast(words)
            } else {
                self.avx512bw._mm512_slli_epi16::<8>(cast(words))
            };
            cast(self.avx512bw._mm512_srai_epi16::<8>(raised))
        }

        #[inline(always)]
        fn add_pair_products(self, sums: Self::f32s, a: Self::f32s, b: Self::f32s) -> Self::f32s {
            cast(
                self.avx512f._mm512_add_epi32(
                    cast(sums),
                    self.avx512bw._mm512_madd_epi16(cast(a), cast(b)),
                ),
            )
        }

        #[inline(always)]
        fn integers_to_floats(self, integers: Self::f32s) -> Self::f32s {
            cast(self.avx512f._mm512_cvtepi32_ps(cast(integers)))
        }

        #[inline(always)]
        fn zip(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
            const LOW: [u32; 16] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
            const HIGH: [u32; 16] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
            [
                cast(self.avx512f._mm512_permutex2var_ps(cast(a), cast(LOW), cast(b))),
                cast(self.avx512f._mm512_permutex2var_ps(cast(a), cast(HIGH), cast(b))),
            ]
        }

        #[inline(always)]
        fn prefetch(self, address: *const f32) {
            (*self).prefetch(address);
        }

        #[inline(always)]
        fn greater_or(self, first: Self::f32s, second: Self::f32s) -> Self::f32s {
            cast(self.avx512f._mm512_max_ps(cast(first), cast(second)))
        }

        #[inline(always)]
        fn lesser_or(self, first: Self::f32s, second: Self::f32s) -> Self::f32s {
            cast(self.avx512f._mm512_min_ps(cast(first), cast(second)))
        }
    }

    impl Isa for V3 {
        fn name(self) -> &'static str {
            "avx2"
        }

        const HAS_PAIR_PRODUCTS: bool = true;

        #[inline(always)]
        fn widen_bytes(self, words: Self::f32s, is_high: bool) -> Self::f32s {
            let raised =
                if is_high { cast(words) } else { self.avx2._mm256_slli_epi16::<8>(cast(words)) };
            cast(self.avx2._mm256_srai_epi16::<8>(raised))
        }

        #[inline(always)]
        fn add_pair_products(self, sums: Self::f32s, a: Self::f32s, b: Self::f32s) -> Self::f32s {
            cast(
                self.avx2
                    ._mm256_add_epi32(cast(sums), self.avx2._mm256_madd_epi16(cast(a), cast(b))),
            )
        }

        #[inline(always)]
        fn integers_to_floats(self, integers: Self::f32s) -> Self::f32s {
            cast(self.avx._mm256_cvtepi32_ps(cast(integers)))
        }

        #[inline(always)]
        fn zip(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
            let low = self.avx._mm256_unpacklo_ps(cast(a), cast(b));
            let high = self.avx._mm256_unpackhi_ps(cast(a), cast(b));
            [
                cast(self.avx._mm256_permute2f128_ps::<0x20>(low, high)),
                cast(self.avx._mm256_permute2f128_ps::<0x31>(low, high)),
            ]
        }

        #[inline(always)]
        fn prefetch(self, address: *const f32) {
            self.sse._mm_prefetch::<_MM_HINT_T1>(address.cast());
        }

        #[inline(always)]
        fn greater_or(self, first: Self::f32s, second: Self::f32s) -> Self::f32s {
            cast(self.avx._mm256_max_ps(cast(first), cast(second)))
        }

        #[inline(always)]
        fn lesser_or(self, first: Self::f32s, second: Self::f32s) -> Self::f32s {
            cast(self.avx._mm256_min_ps(cast(first), cast(second)))
        }
    }
}

#[cfg(target_arch = "aarch64")]
impl Isa for pulp::aarch64::Neon {
    fn name(self) -> &'static str {
        "neon"
    }

    #[inline(always)]
    fn zip(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        use pulp::bytemuck::cast;
        [cast(self.neon.vzip1q_f32(cast(a), cast(b))), cast(self.neon.vzip2q_f32(cast(a), cast(b)))]
    }
}
