#include "harness/checker.hpp"

#include <algorithm>

#include "harness/parallel.hpp"

namespace kreg::harness {
namespace {

constexpr size_t workspace_alignment = 16;
constexpr std::byte first_dirt{0xff};  // NaNs, and counters at -1
constexpr std::byte second_dirt{0x3c};

std::string about(const std::string& subject, const std::string& finding) {
  return finding.empty() ? finding : subject + ": " + finding;
}

bool is_standing(const Contender& contender) { return contender.failure.empty(); }

std::span<Contender> one_of(std::span<Contender> contenders, const Problem& problem) {
  return contenders.subspan(std::hash<std::string>{}(to_words(problem)) % contenders.size(), 1);
}

}  // namespace

Checker::Checker(Rig& rig)
    : rig_(rig),
      machine_(*rig.machine),
      stage_(rig.stage),
      workspace_(machine_, rig.fence),
      prepared_(machine_, rig.fence),
      arrays_(machine_),
      reference_workspace_(machine_, Side::device),
      scratch_(machine_, Side::host),
      unrounded_on_device_(machine_, Side::device),
      unrounded_(machine_, Side::host) {
  while (got_.size() < operand_table().size()) got_.emplace_back(machine_, Side::host);
}

void Checker::check(const Problem& problem, std::span<Contender> contenders, Scrutiny scrutiny) {
  if (std::none_of(contenders.begin(), contenders.end(), is_standing)) return;
  problem_ = problem;
  stage_.place(problem);
  recipe_ = make_recipe(problem, Data::small_integers);
  const std::vector<Planting> spoiled = scrutiny == Scrutiny::usual ? std::vector<Planting>{} : plantings(problem);
  // Prepared weights meet the plants where there are any, since a kernel's repair must read that form too.
  prepares_weights_ = scrutiny != Scrutiny::usual && spoiled.empty();
  run_pass("on small integers", {}, contenders);
  prepares_weights_ = true;
  const std::span<Contender> tried = scrutiny == Scrutiny::sampled ? one_of(contenders, problem) : contenders;
  for (const Planting& planting : spoiled) run_pass("on Infs and NaNs", planting, tried);
  prepares_weights_ = false;
  for (const Routing& routing : scrutiny == Scrutiny::usual ? std::vector<Routing>{} : hostile_routings(problem)) {
    recipe_.routing = routing;
    run_pass("with ends and indices out of order or range", {}, contenders);
  }
  recipe_ = make_recipe(problem, Data::random);
  run_pass("on random data", {}, contenders);
}

void Checker::run_pass(const std::string& name, const Planting& planting, std::span<Contender> contenders) {
  if (std::none_of(contenders.begin(), contenders.end(), is_standing)) return;
  planting_ = planting;
  load_inputs();
  compute_expected();
  for (Contender& contender : contenders) {
    if (!is_standing(contender)) continue;
    rig_.attempt(contender, [&] { contender.failure = about(name, examine(contender)); });
    // It may have trampled the inputs, which the others still need.
    if (!is_standing(contender)) load_inputs();
  }
}

void Checker::load_inputs() {
  stage_.load(recipe_);
  if (planting_.empty()) return;
  machine_.synchronize();  // the upload is reading the images
  for (const auto& [operand, slot, code] : planting_) {
    const StagedOperand& input = stage_[operand];
    const Format& format = input.tensor.format();
    format.store(input.host_data(), slot, code);
    const size_t bytes = format.bits / 8;
    machine_.copy(input.buffer.data() + slot * bytes, input.host_data() + slot * bytes, bytes);
  }
}

Operands Checker::operands() const {
  Operands operands = stage_.operands();
  operands.scalars = &recipe_.scalars;
  // A device scalar may be left out, and without this one a kernel may store in another way.
  if (recipe_.data == Data::random) operands.d_scale = nullptr;
  return operands;
}

void Checker::run_reference(const Problem& problem, const Operands& operands) {
  const Plan plan = rig_.registry.plan(for_plugin(strided_form(problem), "reference"), rig_.device);
  plan.run(operands, {reference_workspace_.reserve(plan.workspace_bytes()), plan.workspace_bytes()}, machine_.stream());
}

void Checker::compute_expected() {
  have_unrounded_ = false;
  const Watchdog::Watch watch(rig_.watchdog, {"reference", "the reference", 0, ""});
  stage_.poison_outputs();
  run_reference(problem_, operands());
  for (StagedOperand& output : stage_) {
    if (output.is_output()) output.buffer.download(output.image);
  }
  machine_.synchronize();

  if (!planting_.empty()) return;  // its data has just passed without the plants
  const size_t written =
      problem_.ragged == KREG_RAGGED_M ? live_share(problem_, recipe_.routing).end * problem_.ldo : SIZE_MAX;
  for (StagedOperand& output : stage_) {
    if (!output.is_output() || output.tensor.bytes() == 0) continue;
    const std::string why = doubt(output.tensor, output.host_data(), problem_.out_zero, written);
    if (!why.empty()) throw Error(KREG_INTERNAL, "no sound check is possible: " + why);
  }
}

Tolerance Checker::out_tolerance() {
  constexpr double cheap_operations = 4e9;
  Tolerance tolerance{.error = recipe_.out_error, .zero_point = static_cast<double>(problem_.out_zero)};
  // One step is much for an integer. For a short float, only a wrong rounding mode hides in it: small problems tell.
  const Format& format = format_of(problem_.out_type);
  const bool short_float = format.precision < 24 && operation_count(problem_) < cheap_operations;
  if (tolerance.error == 0 || !(format.is_integer() || short_float)) return tolerance;
  // There the mask does more than leave zeros, so it cannot be left out.
  if (problem_.derivative != KREG_ACTIVATION_NONE || (problem_.mask != 0 && problem_.residual_last != 0))
    return tolerance;

  tolerance.unrounded_type = is_complex(problem_.type) ? KREG_TYPE_CF32 : KREG_TYPE_F32;
  if (problem_.type == KREG_TYPE_F64) tolerance.unrounded_type = KREG_TYPE_F64;
  if (!have_unrounded_) compute_unrounded(tolerance.unrounded_type);
  tolerance.unrounded = unrounded_.data();
  return tolerance;
}

// The mask is left out, being of the output's type. A result that ignores it is still far from the rounded one.
void Checker::compute_unrounded(kreg_type type) {
  Problem wide = strided_form(problem_);
  wide.out_type = type;
  wide.out_zero = wide.mask = wide.column_sums = wide.pre_activation = 0;
  Scalars scalars = recipe_.scalars;
  scalars.out_zero = 0;

  const size_t bytes = operand_bytes(wide, KREG_OPERAND_OUT);
  Operands wide_operands = operands();
  wide_operands.out = unrounded_on_device_.reserve(bytes);
  wide_operands.scalars = &scalars;
  run_reference(wide, wide_operands);
  machine_.copy(unrounded_.reserve(bytes), unrounded_on_device_.data(), bytes);
  machine_.synchronize();
  have_unrounded_ = true;
}

std::string Checker::examine(const Contender& contender) {
  const Plan& plan = contender.plan.value();
  stage_.poison_outputs();
  std::string finding = launch(plan, operands(), first_dirt);
  if (finding.empty()) finding = judge_outputs();
  if (finding.empty()) finding = recipe_.data == Data::random ? repeat(plan) : run_in_place(plan);
  if (finding.empty() && prepares_weights_) finding = run_prepared(contender);
  return finding.empty() ? changed_input() : finding;
}

std::string Checker::launch(const Plan& plan, Operands operands, std::byte dirt) {
  arrays_.substitute(problem_, {&operands, 1});
  workspace_.place(plan.workspace_bytes(), workspace_alignment, dirt);
  workspace_.poison();
  plan.run(operands, {workspace_.data(), workspace_.bytes()}, machine_.stream());

  std::string finding = about("workspace", workspace_.trespass(scratch_));
  for (const StagedOperand& output : stage_) {
    if (output.is_output() && finding.empty()) finding = about(name_of(output.which), output.buffer.trespass(scratch_));
  }
  return finding;
}

std::string Checker::judge_outputs() {
  for (const StagedOperand& output : stage_) {
    if (!output.is_output() || output.tensor.bytes() == 0) continue;
    output.buffer.download(got(output));
    machine_.synchronize();
    const std::byte* result = output.buffer.data_in(got(output));
    if (same_bytes(result, output.host_data(), output.tensor.bytes())) continue;

    const Tolerance tolerance =
        output.which == KREG_OPERAND_OUT ? out_tolerance() : Tolerance{recipe_.error_of(output.which)};
    const std::string finding = compare(output.tensor, result, output.host_data(), tolerance);
    if (!finding.empty()) return about(name_of(output.which), finding);
  }
  return {};
}

std::string Checker::repeat(const Plan& plan) {
  stage_.poison_outputs();
  std::string finding = launch(plan, operands(), second_dirt);
  for (const StagedOperand& output : stage_) {
    if (!output.is_output() || output.tensor.bytes() == 0 || !finding.empty()) continue;
    output.buffer.download(scratch_);
    machine_.synchronize();
    const std::byte* first = output.buffer.data_in(got(output));
    const std::byte* second = output.buffer.data_in(scratch_);
    if (same_bytes(second, first, output.tensor.bytes())) continue;
    finding = about(name_of(output.which), compare(output.tensor, second, first, {}));
  }
  return about("a second run differs from the first", finding);
}

std::string Checker::run_in_place(const Plan& plan) {
  const StagedOperand& c = stage_[KREG_OPERAND_C];
  const StagedOperand& out = stage_[KREG_OPERAND_OUT];
  if (c.tensor.bytes() == 0 || c.tensor.type() != out.tensor.type() || c.tensor.axes() != out.tensor.axes()) return {};

  stage_.poison_outputs();
  out.buffer.upload(c.image);
  Operands aliased = operands();
  aliased.c = aliased.out;
  const std::string finding = launch(plan, aliased, second_dirt);
  return about("with c = out", finding.empty() ? judge_outputs() : finding);
}

std::string Checker::run_prepared(const Contender& contender) {
  const size_t bytes = contender.plan.value().candidate().prepared_bytes;
  if (bytes == 0 || problem_.w_format != 0 || stage_[KREG_OPERAND_B].tensor.bytes() == 0) return {};
  prepared_.place(bytes, workspace_alignment, first_dirt);
  prepared_.poison();
  Operands with_prepared = operands();
  Problem problem = problem_;
  problem.w_format =
      contender.plan.value().prepare_weights(with_prepared.b, {prepared_.data(), bytes}, machine_.stream());
  problem.plugin = contender.name.plugin.c_str();
  problem.kernel = contender.name.kernel.c_str();
  problem.variant = contender.name.variant;
  with_prepared.b = prepared_.data();

  stage_.poison_outputs();
  std::string finding = prepared_.trespass(scratch_);
  const Plan plan = rig_.registry.plan(problem, rig_.device);
  if (finding.empty()) finding = launch(plan, with_prepared, second_dirt);
  return about("with prepared weights", finding.empty() ? judge_outputs() : finding);
}

std::string Checker::changed_input() {
  for (const StagedOperand& input : stage_) {
    if (input.is_output() || input.tensor.bytes() == 0) continue;
    input.buffer.download(scratch_);
    machine_.synchronize();
    if (!same_bytes(scratch_.data(), input.image.data(), input.buffer.image_bytes())) {
      return about(name_of(input.which), "an input, or the memory around it, was written");
    }
  }
  return {};
}

}  // namespace kreg::harness
