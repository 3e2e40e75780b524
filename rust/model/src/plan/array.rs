//! A tensor as the kernels see it.
//!
//! A kernel may lay a float32 result out in another way than PyTorch would, such as channels-last. The array
//! then has two layouts: the actual one, and the nominal one that PyTorch would give it. It is copied
//! into the nominal one when libtorch or the caller gets to see it, once for all of its views.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::sync::OnceCell;
use torchscope_kernels::{
    self as kernels, Context, Dims, ElementType, Elements, Floats, IntegerFunction, Strided,
    Target, Typed, TypedTarget,
};
use torchscope_torch::{DType, Element, Error, Kind, LazyTensor, Result, Tensor};

use super::layout::Layout;

/// It is in host memory, and not empty. Clones are the same tensor.
#[derive(Clone)]
pub(super) struct Array(Arc<View>);

struct View {
    base: Arc<Base>,
    actual: Layout,
    /// Only on a base that has [`Base::relaid`].
    nominal: Option<Layout>,
    /// Whether this stands for the base's own tensor, and not for a view of it.
    is_base: bool,
    tensor: OnceCell<Tensor>,
}

struct Base {
    tensor: LazyTensor,
    element: ElementType,
    /// Of the tensor itself.
    layout: Layout,
    relaid: Option<Box<Relaid>>,
}

/// For a base whose memory is not in PyTorch's order.
struct Relaid {
    nominal: Layout,
    restored: OnceCell<Array>,
    /// Whether a copy has taken the memory as its own.
    is_claimed: AtomicBool,
}

impl Array {
    /// `None` unless it is an ordinary tensor in host memory, of a type that kernels take, and not empty.
    pub fn of(tensor: Tensor) -> Option<Self> {
        let (element, layout) = (element_type(tensor.dtype().0.into())?, layout_of(&tensor)?);
        let address = tensor.storage_memory().as_ptr().addr().get();
        address
            .is_multiple_of(element.size())
            .then(|| Self::on(tensor.into(), element, layout, None))
    }

    /// Takes a new tensor for one with the `nominal` layout.
    pub fn standing_for(tensor: Tensor, nominal: Layout) -> Option<Self> {
        let own = Self::of(tensor.clone())?;
        Some(Self::on(tensor.into(), own.element(), own.actual().clone(), Some(nominal)))
    }

    /// A new float32 array, which `fill` gets in the `actual` layout. Both layouts are dense.
    pub fn compute(
        actual: &Layout,
        nominal: Layout,
        fill: impl FnOnce(&mut [f32]) -> kernels::Result,
    ) -> Option<Self> {
        actual.is_moderate().then_some(())?;
        let (actual, nominal) = match actual.matches(&nominal) {
            true => (nominal, None),
            false => (actual.clone(), Some(nominal)),
        };
        let tensor = LazyTensor::filled(actual.count(), |data| fill(data).ok())?;
        Some(Self::on(tensor, ElementType::Float32, actual, nominal))
    }

    /// A new array of any type, with a dense layout.
    pub fn compute_typed(
        element: ElementType,
        layout: Layout,
        fill: impl FnOnce(TypedTarget) -> kernels::Result,
    ) -> Option<Self> {
        let size = layout.is_moderate().then(|| layout.count() * element.size())?;
        let tensor = LazyTensor::filled(size, |bytes| {
            fill(TypedTarget { element, bytes, strides: &layout.strides }).ok()
        })?;
        Some(Self::on(tensor, element, layout, None))
    }

    /// A new int64 array. `values` are in the order of its memory.
    pub fn of_integers(layout: Layout, values: impl Iterator<Item = i64>) -> Option<Self> {
        let tensor = LazyTensor::filled(layout.is_moderate().then(|| layout.count())?, |data| {
            data.iter_mut().zip(values).for_each(|(to, value)| *to = value);
            Some(())
        })?;
        Some(Self::on(tensor, ElementType::Int64, layout, None))
    }

    fn on(
        tensor: LazyTensor,
        element: ElementType,
        actual: Layout,
        nominal: Option<Layout>,
    ) -> Self {
        let relaid = nominal.clone().map(|nominal| {
            Box::new(Relaid { nominal, restored: OnceCell::new(), is_claimed: false.into() })
        });
        let base = Arc::new(Base { tensor, element, layout: actual.clone(), relaid });
        Self(Arc::new(View { base, actual, nominal, is_base: true, tensor: OnceCell::new() }))
    }

    pub fn element(&self) -> ElementType {
        self.0.base.element
    }

    pub fn dtype(&self) -> DType {
        dtype_of(self.element())
    }

    pub fn is_float(&self) -> bool {
        self.element() == ElementType::Float32
    }

    pub fn actual(&self) -> &Layout {
        &self.0.actual
    }

    pub fn nominal(&self) -> &Layout {
        self.0.nominal.as_ref().unwrap_or(&self.0.actual)
    }

    pub fn is_relaid(&self) -> bool {
        self.0.nominal.is_some()
    }

    pub fn sizes(&self) -> &[usize] {
        &self.0.actual.sizes
    }

    pub fn rank(&self) -> usize {
        self.0.actual.rank()
    }

    /// Its memory, from its first element on.
    pub fn floats(&self) -> Floats<'_> {
        self.elements()
    }

    /// The same, for any type of the elements' size.
    pub fn elements<T: Element>(&self) -> Elements<'_, T> {
        self.storage().skip(self.actual().offset)
    }

    #[allow(unsafe_code, reason = "kernels read libtorch's memory")]
    fn storage<T: Element>(&self) -> Elements<'_, T> {
        let memory = self.0.base.tensor.memory().as_elements().expect("it was aligned");
        // SAFETY: the storage stays where it is while a kernel runs, as nothing else does then.
        unsafe { Elements::from_raw(memory) }
    }

    /// Its memory under a layout that comes from its actual one.
    pub fn strided<'a>(&'a self, layout: &'a Layout) -> Strided<'a> {
        Strided { data: self.storage().skip(layout.offset), strides: &layout.strides }
    }

    /// Its memory from its first element on, under strides that come from its actual ones.
    pub fn typed<'a>(&'a self, strides: &'a [usize]) -> Typed<'a> {
        let element = self.element();
        Typed {
            element,
            bytes: self.storage().skip(self.actual().offset * element.size()),
            strides,
        }
    }

    /// Applies a change to both layouts. `None` if either does not allow it.
    pub fn view(&self, change: impl Fn(&Layout) -> Option<Layout>) -> Option<Self> {
        let actual = change(&self.0.actual).filter(Layout::is_moderate)?;
        let nominal = match &self.0.nominal {
            Some(nominal) => Some(change(nominal)?),
            None => None,
        };
        Some(Self::view_of(&self.0.base, actual, nominal))
    }

    fn view_of(base: &Arc<Base>, actual: Layout, nominal: Option<Layout>) -> Self {
        let (base, tensor) = (base.clone(), OnceCell::new());
        Self(Arc::new(View { base, actual, nominal, is_base: false, tensor }))
    }

    /// A copy with these layouts.
    pub fn copied(&self, context: &Context, actual: &Layout, nominal: Layout) -> Option<Self> {
        if !self.is_float() {
            let source = [self.typed(&self.actual().strides)];
            return Self::compute_typed(self.element(), nominal, |target| {
                kernels::map_integers(context, IntegerFunction::Copy, self.sizes(), &source, target)
            });
        }
        Self::compute(actual, nominal, |data| {
            let target = Target { data, strides: &actual.strides };
            kernels::copy(context, self.sizes(), self.strided(self.actual()), target)
        })
    }

    /// The same values, for a kernel that needs them in this layout.
    pub fn arranged(&self, context: &Context, layout: &Layout) -> Option<Self> {
        match self.actual().matches(layout) {
            true => Some(self.clone()),
            false => self.copied(context, layout, layout.clone()),
        }
    }

    pub fn row_major(&self, context: &Context) -> Option<Self> {
        match self.actual().is_row_major() {
            true => Some(self.clone()),
            false => self.arranged(context, &Layout::row_major(self.sizes())),
        }
    }

    /// The same values with neighbours in the last dimension side by side.
    pub fn with_dense_rows(&self, context: &Context) -> Option<Self> {
        let rows = Layout::row_major(self.sizes());
        match self.actual().strides.last() {
            Some(1) => Some(self.clone()),
            _ => self.copied(context, &rows, rows.clone()),
        }
    }

    /// A copy in `layout` that nothing in the plan will write to. Relaid memory that is already in
    /// that layout serves for one such copy, since the original is seen only as its restored self.
    pub fn read_only_copy(&self, context: &Context, layout: Layout) -> Option<Self> {
        let base = &self.0.base;
        if let Some(relaid) = &base.relaid
            && self.actual().matches(&layout)
            && layout.count() == base.layout.count()
            && !relaid.is_claimed.swap(true, Relaxed)
        {
            return Self::of(base.view(&layout).ok()?);
        }
        self.copied(context, &layout, layout.clone())
    }

    /// The same tensor, on memory that is in PyTorch's order.
    pub fn restored(&self, context: &Context) -> Option<Self> {
        let Some(relaid) = &self.0.base.relaid else { return Some(self.clone()) };
        let restore = || {
            let whole = Self::view_of(&self.0.base, self.0.base.layout.clone(), None);
            whole.copied(context, &relaid.nominal, relaid.nominal.clone()).ok_or(())
        };
        let base = relaid.restored.get_or_try_init(restore).ok()?;
        Some(match self.0.is_base {
            true => base.clone(),
            false => Self::view_of(&base.0.base, self.nominal().clone(), None),
        })
    }

    /// The tensor that PyTorch would have. It is the same one each time.
    pub fn to_tensor(&self, context: &Context) -> Result<Tensor> {
        if self.0.is_base && !self.is_relaid() {
            return self.0.base.tensor().cloned();
        }
        let make = || match self.is_relaid() {
            true => self.restored(context).ok_or_else(stopped)?.to_tensor(context),
            false => self.actual_tensor(),
        };
        self.0.tensor.get_or_try_init(make).cloned()
    }

    /// A tensor with the actual layout, for an operator that only reads it.
    pub fn actual_tensor(&self) -> Result<Tensor> {
        self.0.base.view(self.actual())
    }
}

impl Base {
    fn tensor(&self) -> Result<&Tensor> {
        if let Some(tensor) = self.tensor.get() {
            return Ok(tensor);
        }
        let Layout { sizes, strides, .. } = &self.layout;
        self.tensor.force(&signed(sizes), &signed(strides), dtype_of(self.element))
    }

    fn view(&self, Layout { sizes, strides, offset }: &Layout) -> Result<Tensor> {
        let (sizes, strides) = (signed(sizes), signed(strides));
        Ok(self.tensor()?.f_as_strided(&sizes[..], &strides[..], *offset as i64)?.into())
    }
}

/// Takes libtorch's code for a dtype.
pub(super) fn element_type(code: i64) -> Option<ElementType> {
    use ElementType::*;
    [Float32, Int64, Bool, Int32]
        .into_iter()
        .find(|&element| i64::from(dtype_of(element).0) == code)
}

fn dtype_of(element: ElementType) -> DType {
    match element {
        ElementType::Bool => DType::BOOL,
        ElementType::Int32 => DType::INT32,
        ElementType::Int64 => DType::INT64,
        ElementType::Float32 => DType::FLOAT32,
    }
}

/// The error for a kernel that a limit ended. The thread's operation has the cause.
pub(super) fn stopped() -> Error {
    Error::new(Kind::Cancelled, "the call was stopped")
}

/// `None` for a tensor that has no strides, or is not [`Layout::is_moderate`].
pub(super) fn layout_of(tensor: &Tensor) -> Option<Layout> {
    let (sizes, strides, offset) = tensor.host_geometry()?;
    let unsigned = |all: &[i64]| all.iter().map(|&each| each as usize).collect::<Dims>();
    let layout =
        Layout { sizes: unsigned(sizes), strides: unsigned(strides), offset: offset as usize };
    Some(layout).filter(Layout::is_moderate)
}

/// Only an axis of size 1 can have a stride that does not fit, and no element is found by that.
fn signed(all: &[usize]) -> smallvec::SmallVec<i64, 6> {
    all.iter().map(|&each| each as i64).collect()
}
