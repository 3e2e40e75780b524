//! The declarations of `cpp/`. A function that is not declared with `Result` must not throw, so
//! the wrappers beside this file check a value's kind or an index before they call it.

pub use ffi::*;

#[cxx::bridge(namespace = "torchscope")]
mod ffi {
    #[derive(Debug)]
    #[repr(u8)]
    enum Tag {
        None,
        Tensor,
        Bool,
        Int,
        Double,
        Complex,
        String,
        List,
        Tuple,
        Dict,
        Device,
        Enum,
        Object,
        Future,
        Other,
    }

    #[repr(u8)]
    enum Meaning {
        Unknown,
        Namespace,
        Constant,
        Exception,
        Operator,
        Functions,
        Refused,
    }

    unsafe extern "C++" {
        include!("torchscope-torch/cpp/runtime.h");

        unsafe fn install(
            allocate: fn(usize, &mut bool) -> *mut u8,
            free: unsafe fn(*mut u8),
            warn: fn(&[u8]),
        );
        fn prepare_thread();
        fn team_size() -> i32;
        fn set_team_size(threads: i32);
        fn set_autocast(device: i8, dtype: i8, is_on: bool) -> Result<()>;
        fn in_parallel_region() -> bool;
        fn load_library(path: &[u8]) -> Result<()>;
    }

    unsafe extern "C++" {
        include!("torchscope-torch/cpp/operators.h");

        type OperatorHandle;

        fn register_operator(
            schema: &str,
            is_pure: bool,
            id: usize,
            body: fn(usize, &CxxVector<IValue>, &mut String) -> UniquePtr<IValue>,
        ) -> Result<()>;
        fn register_variadic(
            kind: &str,
            id: usize,
            body: fn(usize, Pin<&mut CxxVector<IValue>>, &mut String) -> bool,
        ) -> Result<()>;
        fn replace_overload(
            kind: &str,
            overload: &str,
            id: usize,
            body: fn(usize, Pin<&mut CxxVector<IValue>>, &mut String) -> bool,
        ) -> Result<()>;
        fn intercept_operators(
            choose: fn(&Schema) -> usize,
            before: fn(usize, &CxxVector<IValue>) -> UniquePtr<IValue>,
            after: fn(usize, &CxxVector<IValue>) -> UniquePtr<IValue>,
        ) -> Result<()>;
        fn find_schema(name: &str, overload: &str) -> Result<UniquePtr<Schema>>;
        fn is_structured(schema: &Schema) -> bool;
        fn find_operator(name: &str, overload: &str) -> Result<UniquePtr<OperatorHandle>>;
        fn call_operator(handle: &OperatorHandle, stack: Pin<&mut CxxVector<IValue>>)
        -> Result<()>;
    }

    unsafe extern "C++" {
        include!("torchscope-torch/cpp/tensors.h");

        type RawTensor;
        type WeakStorage;

        fn element_size(dtype: i8) -> Result<usize>;
        fn empty(sizes: &[i64], dtype: i8, device: i8) -> Result<UniquePtr<RawTensor>>;
        unsafe fn adopt(
            data: *mut u8,
            bytes: usize,
            sizes: &[i64],
            strides: &[i64],
            dtype: i8,
        ) -> Result<UniquePtr<RawTensor>>;
        unsafe fn borrow(
            data: *mut u8,
            sizes: &[i64],
            dtype: i8,
            lender: usize,
            give_back: unsafe fn(usize),
        ) -> Result<UniquePtr<RawTensor>>;
        fn wrapped_number(number: &IValue) -> Result<UniquePtr<RawTensor>>;
        fn storage_offset(tensor: &RawTensor) -> Result<i64>;
        fn share(tensor: &RawTensor) -> UniquePtr<RawTensor>;
        fn alias(tensor: &RawTensor) -> Result<UniquePtr<RawTensor>>;
        fn set_data(tensor: &RawTensor, data: &RawTensor) -> Result<()>;
        fn sizes(tensor: &RawTensor) -> Result<&[i64]>;
        fn strides(tensor: &RawTensor) -> Result<&[i64]>;
        fn dtype(tensor: &RawTensor) -> i8;
        fn tensor_device(tensor: &RawTensor) -> i8;
        fn data(tensor: &RawTensor) -> Result<*mut u8>;
        fn tensor_references(tensor: &RawTensor) -> usize;
        fn tensor_identity(tensor: &RawTensor) -> usize;
        fn is_strided(tensor: &RawTensor) -> bool;
        fn is_resolved(tensor: &RawTensor) -> bool;
        fn is_row_major(tensor: &RawTensor) -> bool;
        fn is_compressed_sparse(tensor: &RawTensor) -> bool;
        fn has_storage(tensor: &RawTensor) -> bool;
        fn storage_bytes(tensor: &RawTensor) -> usize;
        fn storage_data(tensor: &RawTensor) -> Result<*const u8>;
        fn storage_references(tensor: &RawTensor) -> usize;
        fn storage_identity(tensor: &RawTensor) -> usize;
        fn storage_is_ours(tensor: &RawTensor) -> bool;
        fn storage_is_from_gpu_cache(tensor: &RawTensor) -> bool;
        fn watch_storage(tensor: &RawTensor) -> UniquePtr<WeakStorage>;
        fn is_freed(storage: &WeakStorage) -> bool;
        fn forbid_resizing(tensor: &RawTensor);
    }

    unsafe extern "C++" {
        include!("torchscope-torch/cpp/values.h");

        type Tag;
        type IValue;
        type Type;
        type Schema;
        type Parameter;

        fn tag(value: &IValue) -> Tag;
        fn copy(value: &IValue) -> UniquePtr<IValue>;
        fn deep_copy(value: &IValue) -> Result<UniquePtr<IValue>>;
        fn none() -> UniquePtr<IValue>;
        fn from_tensor(tensor: &RawTensor) -> UniquePtr<IValue>;
        fn from_bool(value: bool) -> UniquePtr<IValue>;
        fn from_int(value: i64) -> UniquePtr<IValue>;
        fn from_ints(values: &[i64]) -> UniquePtr<IValue>;
        fn from_double(value: f64) -> UniquePtr<IValue>;
        fn from_complex(real: f64, imaginary: f64) -> UniquePtr<IValue>;
        fn from_string(text: &[u8]) -> UniquePtr<IValue>;
        fn from_device(device: i8) -> UniquePtr<IValue>;
        fn list(element: &Type, items: &CxxVector<IValue>) -> Result<UniquePtr<IValue>>;
        fn tuple(items: &CxxVector<IValue>) -> Result<UniquePtr<IValue>>;
        fn named_tuple(of: &Type, items: &CxxVector<IValue>) -> Result<UniquePtr<IValue>>;
        fn dict(key: &Type, value: &Type, items: &CxxVector<IValue>) -> Result<UniquePtr<IValue>>;
        fn enum_member(of: &Type, index: usize) -> Result<UniquePtr<IValue>>;
        fn push(values: Pin<&mut CxxVector<IValue>>, value: UniquePtr<IValue>);
        fn pop(values: Pin<&mut CxxVector<IValue>>) -> UniquePtr<IValue>;
        fn swap_stacks(first: Pin<&mut CxxVector<IValue>>, second: Pin<&mut CxxVector<IValue>>);

        fn to_tensor(value: &IValue) -> &RawTensor;
        fn to_bool(value: &IValue) -> bool;
        fn to_int(value: &IValue) -> i64;
        fn to_double(value: &IValue) -> f64;
        fn to_complex(value: &IValue) -> [f64; 2];
        fn to_bytes(value: &IValue) -> &[u8];
        fn to_device(value: &IValue) -> i8;
        fn identity(value: &IValue) -> usize;
        fn references(value: &IValue) -> usize;
        fn length(value: &IValue) -> usize;
        fn list_item(list: &IValue, index: usize) -> &IValue;
        fn repr(value: &IValue) -> Result<String>;
        fn parts(value: &IValue) -> Result<UniquePtr<CxxVector<IValue>>>;
        fn field(object: &IValue, name: &str) -> Result<UniquePtr<IValue>>;

        fn type_of(value: &IValue) -> Result<UniquePtr<Type>>;
        fn without_shapes(of: &Type) -> Result<UniquePtr<Type>>;
        fn any_type() -> UniquePtr<Type>;
        fn tensor_type() -> UniquePtr<Type>;
        fn named_tuple_type(names: &[String]) -> Result<UniquePtr<Type>>;
        fn any_list_type() -> UniquePtr<Type>;
        fn copy_type(of: &Type) -> UniquePtr<Type>;
        fn type_kind(of: &Type) -> &str;
        fn annotation(of: &Type) -> String;
        fn contained_count(of: &Type) -> usize;
        fn contained(of: &Type, index: usize) -> &Type;
        fn is_subtype(candidate: &Type, of: &Type) -> bool;
        fn is_module(of: &Type) -> bool;
        fn member_names(of: &Type) -> Vec<String>;

        fn schema_name(schema: &Schema) -> &CxxString;
        fn overload_name(schema: &Schema) -> &CxxString;
        fn fixed_length(parameter: &Parameter) -> usize;
        fn is_variadic(schema: &Schema) -> bool;
        fn declares_effects(schema: &Schema) -> bool;
        fn parameters(schema: &Schema) -> &CxxVector<Parameter>;
        fn returns(schema: &Schema) -> &CxxVector<Parameter>;
        fn parameter_name(parameter: &Parameter) -> &CxxString;
        fn parameter_type(parameter: &Parameter) -> &Type;
        fn default_value(parameter: &Parameter) -> UniquePtr<IValue>;
        fn is_aliased(parameter: &Parameter) -> bool;
        fn is_written(parameter: &Parameter) -> bool;
    }

    unsafe extern "C++" {
        include!("torchscope-torch/cpp/graphs.h");

        type Graph;
        type Block;
        type Node;
        type GraphValue;
        type Code;
        type Operation;

        fn body(graph: &Graph) -> &Block;
        fn entry(block: &Block) -> &Node;
        fn exit(block: &Block) -> &Node;
        fn next(node: &Node) -> &Node;
        fn owning_block(node: &Node) -> &Block;
        fn node_kind(node: &Node) -> &str;
        fn input_count(node: &Node) -> usize;
        fn input(node: &Node, index: usize) -> &GraphValue;
        fn output_count(node: &Node) -> usize;
        fn output(node: &Node, index: usize) -> &GraphValue;
        fn block_count(node: &Node) -> usize;
        fn block(node: &Node, index: usize) -> &Block;
        fn has_subgraph(node: &Node) -> bool;
        fn subgraph(node: &Node) -> &Block;
        fn member_name(node: &Node) -> Result<&CxxString>;
        fn int_attribute(node: &Node, name: &str) -> Result<i64>;
        fn is_random(node: &Node) -> Result<bool>;
        fn has_side_effects(node: &Node) -> Result<bool>;
        fn source_text(node: &Node) -> Result<String>;
        fn has_schema(node: &Node) -> bool;
        fn node_schema(node: &Node) -> &Schema;
        fn producer(operand: &GraphValue) -> &Node;
        fn graph_value_type(operand: &GraphValue) -> &Type;
        fn use_count(operand: &GraphValue) -> usize;
        fn user(operand: &GraphValue, index: usize) -> &Node;
        fn use_position(operand: &GraphValue, index: usize) -> usize;
        fn constant(operand: &GraphValue) -> Result<UniquePtr<IValue>>;

        fn insert_node<'g>(before: &'g Node, kind: &str, origin: &Node) -> Result<&'g Node>;
        fn insert_constant<'g>(before: &'g Node, value: &IValue) -> Result<&'g GraphValue>;
        fn add_block(node: &Node) -> Result<&Block>;
        fn set_member_name(node: &Node, name: &str) -> Result<()>;
        fn set_source_text(node: &Node, text: &str) -> Result<()>;
        fn add_input(node: &Node, operand: &GraphValue) -> Result<()>;
        fn add_output<'g>(node: &'g Node, of: &Type) -> Result<&'g GraphValue>;
        fn replace_input(node: &Node, index: usize, operand: &GraphValue) -> Result<()>;
        fn replace_uses(operand: &GraphValue, with: &GraphValue) -> Result<()>;
        fn remove_inputs(node: &Node);
        unsafe fn destroy(node: *mut Node) -> Result<()>;

        fn fold_scalars(graph: Pin<&mut Graph>) -> Result<()>;
        fn canonicalize(graph: Pin<&mut Graph>) -> Result<()>;
        fn remove_dead_code(graph: Pin<&mut Graph>) -> Result<()>;
        fn emit(graph: &Graph, name: &str) -> Result<UniquePtr<Code>>;
        fn run(code: &Code, stack: Pin<&mut CxxVector<IValue>>) -> Result<()>;
        fn isolate(node: &Node, given: &[usize]) -> Result<UniquePtr<Graph>>;
        fn operation_of(node: &Node, method: &str) -> Result<UniquePtr<Operation>>;
        fn run_operation(operation: &Operation, stack: Pin<&mut CxxVector<IValue>>) -> Result<()>;
        fn traceback(operation: &Operation) -> Result<String>;
    }

    unsafe extern "C++" {
        include!("torchscope-torch/cpp/modules.h");

        type Archive;
        type Meaning;
        type Module;
        type Function;

        fn open_archive(path: &[u8]) -> Result<UniquePtr<Archive>>;
        fn record_names(archive: Pin<&mut Archive>) -> Result<Vec<String>>;
        fn read_record(archive: Pin<&mut Archive>, name: &str) -> Result<UniquePtr<CxxString>>;
        fn record_size(archive: Pin<&mut Archive>, name: &str) -> Result<usize>;
        unsafe fn read_record_into(
            archive: Pin<&mut Archive>,
            name: &str,
            data: *mut u8,
            size: usize,
        ) -> Result<()>;

        fn load(path: &[u8], device: i8) -> Result<UniquePtr<Module>>;
        fn compile(
            source: &str,
            lookup: fn(&str, &mut Meaning) -> UniquePtr<IValue>,
        ) -> Result<UniquePtr<Module>>;
        fn module_object(module: &Module) -> UniquePtr<IValue>;
        fn set_field(object: &IValue, name: &str, value: &IValue) -> Result<()>;
        fn add_attribute(module: &IValue, name: &str, tensor: &RawTensor) -> Result<()>;
        fn add_submodule(module: &IValue, name: &str) -> Result<UniquePtr<IValue>>;
        fn methods(module: &Module) -> &CxxVector<Function>;
        fn pre_hooks(module: &Module) -> &CxxVector<Function>;
        fn post_hooks(module: &Module) -> &CxxVector<Function>;
        fn insert_body<'g>(call: &'g Node, function: &Function) -> Result<&'g GraphValue>;
        fn functions(module: &Module) -> UniquePtr<CxxVector<Function>>;
        fn function_name(function: &Function) -> &CxxString;
        fn function_schema(function: &Function) -> Result<&Schema>;
        fn inlined_copy(function: &Function) -> Result<UniquePtr<Graph>>;
        fn source_graph(function: &Function) -> Result<&Block>;
        fn native_state(value: &IValue) -> Result<UniquePtr<IValue>>;
    }

    unsafe extern "C++" {
        include!("torchscope-torch/cpp/devices.h");

        type Stream;
        type StreamGuard;
        type Event;
        type PinnedBuffer;
        type AllocationWatch;

        fn prepare_cuda() -> Result<()>;
        fn pooled_stream(device: i8) -> Result<UniquePtr<Stream>>;
        fn default_stream(device: i8) -> UniquePtr<Stream>;
        fn use_stream(stream: &Stream) -> Result<UniquePtr<StreamGuard>>;
        fn record_event(device: i8) -> Result<UniquePtr<Event>>;
        fn await_event(event: &Event) -> Result<()>;
        fn pin(bytes: usize) -> Result<UniquePtr<PinnedBuffer>>;
        fn pinned_address(buffer: &PinnedBuffer) -> usize;
        fn empty_pinned_cache() -> Result<()>;
        fn watch_allocations(hook: fn(i8, i64, usize, usize)) -> UniquePtr<AllocationWatch>;
        fn free_device_memory(device: i8) -> Result<usize>;
        fn device_memory(device: i8) -> Result<[i64; 4]>;
        fn reset_device_peak(device: i8) -> Result<()>;
        fn empty_device_caches() -> Result<()>;
    }

    unsafe extern "C++" {
        include!("torchscope-torch/cpp/packages.h");

        type Package;

        fn load_package(
            path: &[u8],
            model: &str,
            instances: usize,
            device: i8,
        ) -> Result<UniquePtr<Package>>;
        fn call_spec(package: &Package) -> Result<Vec<String>>;
        fn run_package(package: &Package, stack: Pin<&mut CxxVector<IValue>>) -> Result<()>;
    }
}
