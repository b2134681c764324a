// Geometry against the same questions put to one position at a time.

#include <map>

#include "geometry/box_overlay.hpp"
#include "geometry/decompose.hpp"
#include "random.hpp"

namespace hetstage {
namespace {

using Point = std::vector<std::int64_t>;

/// In C order.
std::vector<Point> points(const Box& box) {
  std::vector<Point> all{{}};
  for (std::size_t axis = 0; axis < box.ndim(); ++axis) {
    std::vector<Point> longer;
    for (const Point& start : all) {
      for (auto x = box.lo[axis]; x < box.hi[axis]; ++x) longer.emplace_back(start).push_back(x);
    }
    all = std::move(longer);
  }
  return all;
}

bool inside(const Point& point, const Box& box) {
  for (std::size_t axis = 0; axis < point.size(); ++axis) {
    if (point[axis] < box.lo[axis] || point[axis] >= box.hi[axis]) return false;
  }
  return true;
}

/// Each element's position in the array, with its position in the result.
std::map<Point, Point> elements(const Hyperslab& hyperslab) {
  std::map<Point, Point> all;
  for (Point at : points(Box::whole(hyperslab.count))) {
    Point from = at;
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      from[axis] = hyperslab.first[axis] + at[axis] * hyperslab.step[axis];
      at[axis] += hyperslab.at[axis];
    }
    all[from] = at;
  }
  return all;
}

TEST(Dimensions, KeepTheirValuesThroughCopiesOfEverySize) {
  const auto counting = [](std::size_t size, std::int64_t first) {
    Dims dims;
    while (dims.size() < size) dims.push_back(first + dims.size());
    return dims;
  };
  for (std::size_t before = 0; before <= max_dims; ++before) {
    for (std::size_t size = 0; size < max_dims; ++size) {
      Dims source = counting(size, 1), assigned = counting(before, 100);
      assigned = source;
      Dims moved = std::move(source);
      EXPECT_EQ(source, counting(size, 1));
      std::ranges::fill(source, -1);
      for (Dims* copy : {&assigned, &moved}) {
        copy->push_back(size + 1);
        EXPECT_EQ(*copy, counting(size + 1, 1));
      }
    }
  }
  EXPECT_THROW(counting(max_dims + 1, 0), std::invalid_argument);
}

TEST(Boxes, IntersectionAndSubtractionShareOutEveryPosition) {
  Random random;
  for (int round = 0; round < 1000; ++round) {
    const Dims shape = random.shape(round % 4, 6);
    const Box a = random.box(shape);
    const Box b = random.box(shape);
    const Box both = intersection(a, b);
    const auto rest = subtract(a, b);
    std::int64_t common = 0;
    for (const Point& point : points(Box::whole(shape))) {
      const auto holds = [&](const Box& box) { return inside(point, box); };
      ASSERT_EQ(holds(both), holds(a) && holds(b));
      ASSERT_EQ(std::ranges::count_if(rest, holds), holds(a) && !holds(b));
      ASSERT_TRUE(holds(hull(a, b)) || !(holds(a) || holds(b)));
      common += holds(both);
    }
    ASSERT_EQ(both.volume(), common);
    ASSERT_EQ(a.intersects(b), common > 0);
    ASSERT_TRUE(b.empty() || a.contains(b) == (common == b.volume()));
  }
}

TEST(Boxes, MergingLeavesDisjointHullsOfTheBoxesInThem) {
  Random random;
  for (int round = 0; round < 500; ++round) {
    const Dims shape = random.shape(1 + round % 3, 30);
    std::vector<Box> boxes;
    while (boxes.size() < 7) boxes.push_back(random.hyperslab(shape).bounds());
    const auto merged = merge_intersecting(boxes);
    std::size_t taken = 0;
    for (const Box& box : merged) {
      ASSERT_EQ(std::ranges::count_if(merged, [&](auto& b) { return box.intersects(b); }), 1);
      std::optional<Box> around;
      for (const Box& part : boxes) {
        if (!box.contains(part)) continue;
        around = hull(around.value_or(part), part);
        ++taken;
      }
      ASSERT_EQ(around, box);
    }
    ASSERT_EQ(taken, boxes.size());
  }
}

TEST(Boxes, ThoseThatOnlyTouchAreNotMerged) {
  EXPECT_EQ(merge_intersecting({{{0, 0}, {2, 2}}, {{2, 0}, {4, 2}}}).size(), 2u);
}

TEST(Hyperslabs, ThePartWithinABoxKeepsItsPlacesInTheResult) {
  Random random;
  for (int round = 0; round < 3000; ++round) {
    const Dims shape = random.shape(round % 4, 12);
    const Hyperslab hyperslab = random.hyperslab(shape);
    const Box box = random.box(shape);
    auto expected = elements(hyperslab);
    std::erase_if(expected, [&](const auto& element) { return !inside(element.first, box); });
    const auto part = hyperslab.within(box);
    ASSERT_EQ(part.has_value(), !expected.empty());
    ASSERT_TRUE(!part || elements(*part) == expected);
  }
}

TEST(BoxOverlays, ShowTheLastBoxAtEachPositionAndReportWhatItHides) {
  Random random;
  for (int round = 0; round < 60; ++round) {
    const Dims shape = random.shape(round % 4, 9);
    BoxOverlay overlay;
    std::map<Point, std::uint64_t> owners;
    for (std::uint64_t owner = 1; owner <= 40; ++owner) {
      const Box box = random.box(shape);
      for (const auto& hidden : overlay.lay({box, owner})) {
        ASSERT_TRUE(box.contains(hidden.box));
        for (const Point& point : points(hidden.box)) {
          ASSERT_EQ(owners[point], hidden.owner);
          owners.erase(point);
        }
      }
      for (const Point& point : points(box)) ASSERT_TRUE(owners.emplace(point, owner).second);

      const Box window = random.box(shape);
      auto unseen = owners;
      std::erase_if(unseen, [&](const auto& entry) { return !inside(entry.first, window); });
      overlay.find(window, [&](const BoxOverlay::Tile& tile) {
        ASSERT_TRUE(tile.box.intersects(window));
        for (const Point& point : points(intersection(tile.box, window))) {
          ASSERT_EQ(unseen[point], tile.owner);
          unseen.erase(point);
        }
      });
      ASSERT_TRUE(unseen.empty());
    }
  }
}

TEST(BoxOverlays, CountWhatIsCoveredAndNameOnlyTrueHoles) {
  Random random;
  for (int round = 0; round < 2000; ++round) {
    const Dims shape = random.shape(round % 4, 9);
    BoxOverlay overlay;
    std::vector<Box> boxes;
    while (std::ssize(boxes) < round % 13) overlay.lay({boxes.emplace_back(random.box(shape))});
    const Hyperslab hyperslab = random.hyperslab(shape);
    const auto hole = overlay.hole(hyperslab);
    std::int64_t covered = 0;
    std::int64_t in_hole = 0;
    for (const auto& element : elements(hyperslab)) {
      const auto holds = [&](const Box& box) { return inside(element.first, box); };
      const bool there = std::ranges::any_of(boxes, holds);
      ASSERT_FALSE(there && hole && holds(*hole));
      covered += there;
      in_hole += hole && holds(*hole);
    }
    ASSERT_EQ(overlay.covered(hyperslab), covered);
    ASSERT_EQ(hole.has_value(), covered < hyperslab.volume());
    ASSERT_EQ(hole.has_value(), in_hole > 0);
  }
}

/// The number of empty pieces, and the area of the cuts in elements.
std::pair<std::int64_t, std::int64_t> cost(const Dims& shape, const Dims& grid) {
  std::int64_t filled = 1;
  std::int64_t area = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    filled *= std::min(shape[axis], grid[axis]);
    area += (grid[axis] - 1) * product(shape) / shape[axis];
  }
  return {product(grid) - filled, area};
}

TEST(Decomposition, NoGridHasFewerEmptyPiecesOrSmallerCuts) {
  Random random;
  for (std::int64_t parts = 1; parts <= 200; ++parts) {
    const Dims shape = random.shape(3, parts % 2 ? 8 : 100);
    const Dims grid = process_grid(shape, parts);
    ASSERT_EQ(product(grid), parts);
    for (std::int64_t x = 1; x <= parts; ++x) {
      for (std::int64_t y = 1; x * y <= parts; ++y) {
        if (parts % (x * y) != 0) continue;
        ASSERT_LE(cost(shape, grid), cost(shape, {x, y, parts / (x * y)})) << to_string(shape);
      }
    }
  }
}

TEST(Decomposition, PiecesAreEvenAndTileTheArray) {
  Random random;
  for (int round = 0; round < 200; ++round) {
    const Dims shape = random.shape(1 + round % 5, round % 2 ? 5 : 4000);
    const auto parts = random.between(1, 40);
    const Dims grid = process_grid(shape, parts);
    BoxOverlay overlay;
    std::int64_t volume = 0;
    for (std::int64_t index = 0; index < parts; ++index) {
      const Box piece = decompose(shape, parts, index);
      ASSERT_TRUE(Box::whole(shape).contains(piece) && overlay.lay({piece}).empty());
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        ASSERT_LT(std::abs(piece.shape()[axis] * grid[axis] - shape[axis]), grid[axis]);
      }
      volume += piece.volume();
    }
    ASSERT_EQ(volume, product(shape));
  }
}

TEST(Sizes, ThatWouldOverflowDoNotFit) {
  EXPECT_TRUE(fits({1 << 30, 1 << 27}, 8));
  EXPECT_FALSE(fits({1 << 30, 1 << 27}, 9));
  EXPECT_FALSE(fits({max_extent, 16}));
  EXPECT_FALSE(fits({-1, -1}));
}

}  // namespace
}  // namespace hetstage
