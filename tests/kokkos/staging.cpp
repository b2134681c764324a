// Kokkos::StagingSpace, with views in the default execution space's memory. test_staging.py runs
// it.

#include <gtest/gtest.h>

#include <Kokkos_StagingSpace.hpp>
#include <functional>

namespace {

namespace Staging = Kokkos::Staging;
using Kokkos::ALL, Kokkos::deep_copy, Kokkos::subview, Kokkos::View;
using Left = Kokkos::LayoutLeft;
using Right = Kokkos::LayoutRight;
using Staged = Kokkos::StagingSpace;
using Space = Kokkos::DefaultExecutionSpace;
using Range = std::pair<int, int>;

template <class Ordinary>
auto on_host(const Ordinary& view) {
  return Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), view);
}

/// Its element (i, j) is 1000 (i + i0) + j + j0.
template <class Layout>
View<double**, Layout> grid(int rows, int columns, int i0 = 0, int j0 = 0) {
  const View<double**, Layout> view("grid", rows, columns);
  const auto host = Kokkos::create_mirror_view(view);
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j < columns; ++j) host(i, j) = 1000.0 * (i + i0) + j + j0;
  }
  deep_copy(view, host);
  return view;
}

template <class Grid>
int differences(const Grid& view, int i0 = 0, int j0 = 0) {
  const auto host = on_host(view);
  int count = 0;
  for (int i = 0; i < view.extent_int(0); ++i) {
    for (int j = 0; j < view.extent_int(1); ++j) count += host(i, j) != 1000.0 * (i + i0) + j + j0;
  }
  return count;
}

void expect_error(hetstage_status status, const std::string& words,
                  const std::function<void()>& call) {
  try {
    call();
    ADD_FAILURE() << "no error with '" << words << "'";
  } catch (const Staging::Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
  }
}

template <class Put, class Stored, class Got>
void exchange(int rows, int columns) {
  const View<double**, Stored, Staged> written("layouts", rows, columns);
  deep_copy(written, grid<Put>(rows, columns));
  const View<double**, Got> got("got", rows, columns);
  deep_copy(got, View<double**, Got, Staged>("layouts", rows, columns));
  EXPECT_EQ(differences(got), 0);
  hetstage_delete_all(Staging::stage(), "layouts");
}

TEST(Staging, AnyLayoutsNeedNoBinding) {
  for (const auto& [rows, columns] : {Range(3, 5), Range(301, 207), Range(0, 4)}) {
    exchange<Right, Right, Left>(rows, columns);
    exchange<Right, Left, Right>(rows, columns);
    exchange<Left, Right, Left>(rows, columns);
  }
  if (!Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible)
    exchange<Left, Right, Left>(20011, 997);
}

TEST(Staging, BlocksNeedNoGlobalShape) {
  for (int part = 0; part < 2; ++part) {
    const View<double**, Staged> block("blocks", 4, 6);
    Staging::set_version(block, 7);
    Staging::set_lower_bound(block, 4 * part, 0);
    Staging::set_upper_bound(block, 4 * part + 3, 5);
    deep_copy(block, grid<Left>(4, 6, 4 * part));
  }
  const View<double**, Left, Staged> middle("another label", 4, 2);
  Staging::view_bind_layout(middle, View<double**, Staged>("blocks", 4, 6));
  Staging::set_version(middle, 7);
  Staging::set_lower_bound(middle, 2, 3);
  const decltype(middle)::HostMirror got("got", 4, 2);
  deep_copy(got, middle);
  EXPECT_EQ(differences(got, 2, 3), 0);
  EXPECT_EQ(middle.label(), "another label");
}

TEST(Staging, VersionsWithAGlobalShapeAreComplete) {
  const View<double**, Staged> half("versions", 2, 3), whole("versions", 4, 3);
  Staging::set_global_shape(half, 4, 3);
  for (int part = 0; part < 4; ++part) {
    Staging::set_version(half, part / 2 * 5);
    Staging::set_lower_bound(half, part % 2 * 2, 0);
    deep_copy(half, grid<Right>(2, 3, part % 2 * 2, part / 2 * 5));
  }
  Staging::set_timeout(whole, 0);
  const View<double**> got("got", 4, 3);
  for (const int version : {0, 5}) {
    ASSERT_TRUE(Staging::next_version(whole));
    EXPECT_EQ(Staging::version(whole), version);
    deep_copy(got, whole);
    EXPECT_EQ(differences(got, 0, version), 0);
  }
  Staging::release(whole);
  hetstage_finish(Staging::stage(), "versions");
  EXPECT_FALSE(Staging::next_version(whole));
}

TEST(Staging, SubviewsOnBothSides) {
  const View<double**, Staged> staged("subviews", 100, 90);
  deep_copy(staged, subview(grid<Left>(102, 92, -1, -1), Range(1, 101), Range(1, 91)));

  const auto frame = grid<Right>(30, 20, 10, 40);
  const auto inside = subview(frame, Range(5, 25), Range(2, 12));
  deep_copy(inside, 0.0);
  deep_copy(inside, subview(staged, Range(15, 35), Range(42, 52)));
  EXPECT_EQ(differences(frame, 10, 40), 0);

  const auto column = subview(frame, ALL, 3);
  static_assert(std::is_same_v<decltype(column)::array_layout, Kokkos::LayoutStride>);
  const auto part = subview(subview(staged, ALL(), 43), Range(10, 40));
  deep_copy(column, 0.0);
  deep_copy(column, part);
  EXPECT_EQ(differences(frame, 10, 40), 0);

  Staging::set_version(staged, 1);
  deep_copy(part, column);
  const View<double**> got("got", 30, 1);
  deep_copy(got, subview(staged, Range(10, 40), Range(43, 44)));
  EXPECT_EQ(differences(got, 10, 43), 0);
}

TEST(Staging, RanksUpToEightAndOtherTypes) {
  const View<short********, Left> many("many", 2, 3, 2, 1, 2, 3, 2, 4);
  const auto host = Kokkos::create_mirror_view(many);
  std::iota(host.data(), host.data() + host.size(), 0);
  deep_copy(many, host);
  deep_copy(View<short********, Staged>("rank 8", 2, 3, 2, 1, 2, 3, 2, 4), many);

  const View<Kokkos::complex<float>* [3], Staged> vectors("complex", 5);
  EXPECT_EQ(vectors.size(), 15u);
  const View<Kokkos::complex<float>* [3]> values("values", 5);
  deep_copy(values, Kokkos::complex<float>(1, -2));
  deep_copy(vectors, View<const Kokkos::complex<float>* [3]>(values));
}

TEST(Staging, ArrayFromPythonInAnOrderOfAxes) {
  const View<int***, Left> got("got", 40, 50, 60);
  deep_copy(got, View<int***, Staged>("from Python", 40, 50, 60));
  const Kokkos::LayoutStride order(40, 60, 50, 2400, 60, 1);
  deep_copy(View<int***, Kokkos::LayoutStride, Staged>("to Python", order), got);
}

TEST(Staging, NonBlockingCopies) {
  const Space space;
  const View<double**, Staged> staged("later", 200, 150);
  const View<double**, Right> early("early", 200, 150);
  const View<double**, Left> late("late", 200, 150);
  Staging::set_version(staged, 2);
  Staging::get_async(space, early, staged);
  for (int version = 0; version < 3; ++version) {
    const auto source = grid<Left>(200, 150, version);
    Staging::set_version(staged, version);
    deep_copy(space, staged, source);
    deep_copy(space, source, -1.0);
  }
  deep_copy(space, late, staged);
  EXPECT_EQ(differences(late, 2), 0);
  Staging::fence();
  EXPECT_EQ(differences(early, 2), 0);
}

TEST(Staging, PutsAppearTogetherOrNotAtAll) {
  const View<double**, Staged> a("step a", 200, 150), b("step b", 200, 150);
  const View<double**, Staged> seen_a("step a", 200, 150), seen_b("step b", 200, 150);
  const auto put_both = [&](int step) {
    deep_copy(a, grid<Left>(200, 150, -1));
    deep_copy(a, grid<Left>(200, 150, step));
    deep_copy(Space(), b, grid<Right>(200, 150, step));
  };
  {
    const Staging::StepGuard step(3);
    put_both(3);
    EXPECT_FALSE(Staging::latest_version(seen_a));
  }
  expect_error(HETSTAGE_ERR_BOUNDS, "step 4 is open", [&] {
    const Staging::StepGuard step(4, a, b);
    put_both(4);
    Staging::set_version(seen_a, 3);
    deep_copy(seen_a, grid<Left>(200, 150));
  });
  Staging::begin_step(5, a);
  deep_copy(a, grid<Left>(200, 150, 5));
  Staging::end_step();
  expect_error(HETSTAGE_ERR_ARGUMENT, "no step is open", Staging::abort_step);

  const View<double**> got("got", 200, 150);
  ASSERT_TRUE(Staging::latest_version(seen_a, seen_b));
  for (const auto& seen : {seen_a, seen_b}) {
    EXPECT_EQ(Staging::version(seen), 3);
    deep_copy(got, seen);
    EXPECT_EQ(differences(got, 3), 0);
  }
  ASSERT_TRUE(Staging::latest_version(seen_a));
  EXPECT_EQ(Staging::version(seen_a), 5);
}

TEST(Staging, Reorganize) {
  for (const auto& [rows, columns] :
       {Range(64, 96), Range(192, 320), Range(517, 131), Range(1000, 3)}) {
    const View<double**, Left> got("got", rows, columns);
    Staging::reorganize(Space(), got, grid<Right>(rows, columns));
    EXPECT_EQ(differences(got), 0);
  }
  const auto square = grid<Right>(4, 4);
  expect_error(HETSTAGE_ERR_ARGUMENT, "overlap",
               [&] { Staging::reorganize(Space(), square, square); });
  expect_error(HETSTAGE_ERR_BOUNDS, "(4, 5)",
               [&] { Staging::reorganize(Space(), square, grid<Right>(4, 5)); });
}

TEST(Staging, MistakesThrow) {
  const View<double**, Staged> staged("mistakes", 4, 6);
  const auto source = grid<Right>(4, 6);
  const auto put = [&] { deep_copy(staged, source); };
  put();
  expect_error(HETSTAGE_ERR_TYPE, "f4", [] {
    deep_copy(View<float**>("f", 4, 6), View<float**, Staged>("mistakes", 4, 6));
  });
  expect_error(HETSTAGE_ERR_BOUNDS, "mistakes",
               [] { deep_copy(View<double*>("f", 4), View<double*, Staged>("mistakes", 4)); });
  Staging::set_lower_bound(staged, 1, 0);
  expect_error(HETSTAGE_ERR_BOUNDS, "mistakes", [&] { deep_copy(source, staged); });
  Staging::set_upper_bound(staged, 5, 6);
  expect_error(HETSTAGE_ERR_BOUNDS, "inclusive", put);
  Staging::set_lower_bound(staged, 9, 0);
  expect_error(HETSTAGE_ERR_BOUNDS, "below the lower bound", put);
  expect_error(HETSTAGE_ERR_BOUNDS, "(-1, 0)", [&] { Staging::set_lower_bound(staged, -1, 0); });
  expect_error(HETSTAGE_ERR_BOUNDS, "[2, 5)", [&] { subview(staged, Range(2, 5), ALL); });
  expect_error(HETSTAGE_ERR_ARGUMENT, "label",
               [&] { deep_copy(View<double**, Staged>(), source); });
  expect_error(HETSTAGE_ERR_ARGUMENT, "already", [] { Staging::initialize(); });

  const View<double**, Staged> absent("absent", 4, 6);
  Staging::set_timeout(absent, 0);
  expect_error(HETSTAGE_ERR_TIMEOUT, "absent", [&] { deep_copy(source, absent); });
  Staging::get_async(Space(), source, absent);
  expect_error(HETSTAGE_ERR_TIMEOUT, "absent", Staging::fence);
  EXPECT_EQ(differences(source), 0);

  Staging::finalize();
  EXPECT_FALSE(Staging::is_initialized());
  expect_error(HETSTAGE_ERR_UNAVAILABLE, "initialize", [&] { deep_copy(source, absent); });
  Staging::initialize();
}

// The task `writer` of a workflow with a queue of one, whose reader waits for the file "sent".
TEST(HeldBack, PutReturnsAndItsViewMayChange) {
  const Space space;
  const View<double**, Staged> staged("u", 200, 150);
  for (int version = 0; version < 2; ++version) {
    const auto source = grid<Left>(200, 150, version);
    Staging::set_version(staged, version);
    deep_copy(space, staged, source);
    deep_copy(space, source, -1.0);
  }
  space.fence();
  hetstage_stage* const stage = Staging::stage();
  std::int64_t newest = 0;
  hetstage_latest(stage, "u", &newest);
  EXPECT_LT(newest, 1);
  std::fclose(std::fopen("sent", "w"));
}

// Likewise, but its reader never reads. The steps' non-blocking puts find no room.
TEST(NoRoom, AFailedPutIsNeverLost) {
  const View<double**, Staged> staged("u", 200, 150);
  const auto put = [&] { deep_copy(Space(), staged, grid<Left>(200, 150)); };
  put();
  Staging::begin_step(1);
  put();
  Staging::abort_step();  // It must not wait for room.
  Staging::set_timeout(staged, 0.05);
  expect_error(HETSTAGE_ERR_TIMEOUT, "'u'", [&] {
    const Staging::StepGuard step(1);
    put();
  });
  Staging::set_version(staged, 2);
  put();  // Its failure is left to Kokkos::finalize.
}

}  // namespace

int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  const Kokkos::ScopeGuard kokkos(count, arguments);
  Staging::initialize();
  return RUN_ALL_TESTS();
}
