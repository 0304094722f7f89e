// Gives CUDA operators their values. The real operator checks its arguments, allocates and
// launches; then its CPU twin computes into the same memory.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones.h>

#include <set>
#include <utility>

using namespace c10;

extern "C" int standin_launch();

namespace {

// Only the twin runs for these: cuDNN is not imitated, and a size or an answer that depends on
// the data cannot come from a kernel that computes nothing.
const std::set<std::string> kTwinOnly = {"aten::_convolution", "aten::nonzero",
                                         "aten::masked_select", "aten::equal"};
// An operator with one of these in its name handles storage or makes a choice, and is right as is.
const char* const kComputesNothing[] = {
    "empty", "resize", "set_", "_local_scalar", "_fused_sdp_choice", "record_stream", "pin"};

std::unordered_map<OperatorName, SafeKernelFunction> real_kernels;

// An operator that another calls needs no values: the outer one's twin supplies them.
thread_local bool in_operator;
struct OperatorScope {
    const bool nested = std::exchange(in_operator, true);
    ~OperatorScope() { in_operator = nested; }
};

at::Tensor host_view(const at::Tensor& tensor) {
    if (!tensor.defined() || !tensor.is_cuda()) return tensor;
    return at::from_blob(const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(),
                         tensor.strides(), tensor.options().device(kCPU));
}

IValue on_host(const IValue& value) {
    if (value.isTensor()) return host_view(value.toTensor());
    if (value.isDevice()) return Device(kCPU);
    if (value.isGenerator()) return IValue();
    // Any list, as isOptionalTensorList() misses the lists of indices that TorchScript makes.
    if (!value.isList()) return value;
    impl::GenericList list(value.toList().elementType());
    for (const IValue& each : value.toListRef()) list.push_back(on_host(each));
    return list;
}

bool is_defined_tensor(const IValue& value) {
    return value.isTensor() && value.toTensor().defined();
}

void copy_values(const IValue& to, const IValue& from) {
    if (!is_defined_tensor(to) || !is_defined_tensor(from)) return;
    at::Tensor target = host_view(to.toTensor()), source = from.toTensor();
    bool written_in_place = target.const_data_ptr() == source.const_data_ptr();
    if (!written_in_place && target.sizes() == source.sizes()) target.copy_(source);
}

// Autocast, autograd and the tracer have seen the operator once already.
struct BelowAutograd : impl::ExcludeDispatchKeyGuard {
    BelowAutograd()
        : ExcludeDispatchKeyGuard(autocast_dispatch_keyset |
                                  autograd_dispatch_keyset_with_ADInplaceOrView |
                                  DispatchKeySet(DispatchKey::Tracer)) {}
};

Stack run_twin(const OperatorHandle& op, const Stack& arguments) {
    Stack stack;
    for (const IValue& argument : arguments) stack.push_back(on_host(argument));
    op.callBoxed(&stack);
    return stack;
}

void run_twin_only(const OperatorHandle& op, const Stack& arguments, Stack* stack) {
    for (const IValue& argument : arguments)
        TORCH_CHECK(!is_defined_tensor(argument) || argument.toTensor().is_cuda(),
                    "Expected all tensors to be on the same device in ", op.schema().name());
    standin_launch();
    stack->resize(stack->size() - arguments.size());
    BelowAutograd guard;
    for (const IValue& result : run_twin(op, arguments)) {
        if (!result.isTensor()) {
            stack->push_back(result);
            continue;
        }
        // Not `to`, which synchronises, and so would spoil a graph capture of a convolution.
        const at::Tensor& values = result.toTensor();
        stack->push_back(values.new_empty_strided(values.sizes(), values.strides(),
                                                  values.options().device(kCUDA, 0)));
        copy_values(stack->back(), result);
    }
    // The others wait for their answer on a real card.
    if (op.schema().name() != "aten::_convolution") at::ones({1}, Device(kCUDA, 0)).item();
}

void run_with_values(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
    const SafeKernelFunction& real = real_kernels.at(op.operator_name());
    const bool twin_only = kTwinOnly.count(op.schema().name());
    OperatorScope scope;
    if (scope.nested && !twin_only) return real.callBoxed(op, keys, stack);
    const Stack arguments(stack->end() - op.schema().arguments().size(), stack->end());
    if (twin_only) return run_twin_only(op, arguments, stack);
    real.callBoxed(op, keys, stack);
    BelowAutograd guard;
    const Stack results = run_twin(op, arguments);
    for (size_t i = 0; i < results.size(); i++)
        copy_values((*stack)[stack->size() - results.size() + i], results[i]);
}

bool needs_values(const OperatorHandle& op) {
    const auto& [name, overload] = op.operator_name();
    if (!name.starts_with("aten::")) return false;
    for (const char* word : kComputesNothing)
        if (name.find(word) != std::string::npos) return false;
    for (const Argument& result : op.schema().returns())
        if (result.alias_info() && !result.alias_info()->isWrite()) return false;  // A view.
    // These have one kernel for all devices.
    if (overload.empty() && (name == "aten::copy_" || kTwinOnly.count(name))) return true;
    return op.hasKernelForDispatchKey(DispatchKey::CUDA) &&
           op.hasKernelForDispatchKey(DispatchKey::CPU);
}

}  // namespace

extern "C" void standin_compute_values() {
    auto& dispatcher = Dispatcher::singleton();
    // Never freed, as a registration ends with its handle.
    auto* registrations = new std::vector<RegistrationHandleRAII>;
    for (const OperatorName& name : dispatcher.getAllOpNames()) {
        auto op = dispatcher.findSchema(name);
        if (!op || !needs_values(*op)) continue;
        real_kernels.emplace(name, op->getComputedKernelForDispatchKey(DispatchKey::CUDA));
        registrations->push_back(dispatcher.registerImpl(
            name, DispatchKey::CUDA, KernelFunction::makeFromBoxedFunction<&run_with_values>(),
            std::nullopt, nullptr, "stand-in"));
    }
}
