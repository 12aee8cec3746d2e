// The linear recurrence h[t] = decay[t] * h[t - 1] + x[t], over the first axis, from h[-1] = start.
#include <torch/extension.h>

using torch::Tensor;

static void check_shapes(const Tensor& decay, const Tensor& x, const Tensor& start) {
  TORCH_CHECK_VALUE(x.dim() == 2 && decay.sizes() == x.sizes(), "decay and x must both be [steps, width]");
  TORCH_CHECK_VALUE(start.dim() == 1 && start.size(0) == x.size(1), "start must be [width]");
}

Tensor forward(const Tensor& decay, const Tensor& x, const Tensor& start) {
  check_shapes(decay, x, start);
  Tensor states = torch::empty(x.sizes(), x.options());
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "recurrence_forward", [&] {
    // Accessors follow strides, so no input needs to be contiguous.
    const auto a = decay.accessor<scalar_t, 2>(), in = x.accessor<scalar_t, 2>();
    const auto first = start.accessor<scalar_t, 1>();
    auto h = states.accessor<scalar_t, 2>();
    for (int64_t t = 0; t < x.size(0); ++t)
      for (int64_t i = 0; i < x.size(1); ++i) h[t][i] = a[t][i] * (t ? h[t - 1][i] : first[i]) + in[t][i];
  });
  return states;
}

std::tuple<Tensor, Tensor, Tensor> backward(
    const Tensor& gradient, const Tensor& decay, const Tensor& start, const Tensor& states) {
  Tensor for_decay = torch::empty_like(states), for_x = torch::empty_like(states);
  Tensor for_start = torch::zeros(start.sizes(), start.options());
  AT_DISPATCH_FLOATING_TYPES(states.scalar_type(), "recurrence_backward", [&] {
    const auto g = gradient.accessor<scalar_t, 2>(), a = decay.accessor<scalar_t, 2>();
    const auto h = states.accessor<scalar_t, 2>();
    const auto first = start.accessor<scalar_t, 1>();
    auto da = for_decay.accessor<scalar_t, 2>(), dx = for_x.accessor<scalar_t, 2>();
    auto carried = for_start.accessor<scalar_t, 1>();
    for (int64_t t = states.size(0) - 1; t >= 0; --t)
      for (int64_t i = 0; i < states.size(1); ++i) {
        dx[t][i] = g[t][i] + carried[i];
        da[t][i] = dx[t][i] * (t ? h[t - 1][i] : first[i]);
        carried[i] = dx[t][i] * a[t][i];
      }
  });
  return {for_decay, for_x, for_start};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("forward", &forward);
  module.def("backward", &backward);
}
