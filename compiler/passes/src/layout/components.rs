//! Finds the components of a function, and chooses the layout of each.
//!
//! Axes of one element have no effect on memory, so the analysis leaves them out. All arrays of a component then have the
//! same rank, and their corresponding axes form one *class*.

use ferro_ir::{Dims, Func, Op, OpKind, Value, complement_axes, select_dims};

use super::Layout;
use crate::simplify::{get_non_unit_axes, invert_permutation};

/// A smaller array is transposed within the L1 cache, or in registers.
const MIN_TRANSPOSED_ELEMENTS: usize = 1024;
/// The relative cost of a transpose that keeps the minor axis, and so copies contiguous rows.
const OUTER_TRANSPOSE_COST: f64 = 0.25;
/// A shorter minor axis leaves SIMD lanes empty, so a component does not change to it from a longer one.
const MIN_MINOR_EXTENT: usize = 8;
/// The most layouts that are compared for one component, which bounds the time.
const MAX_CANDIDATES: usize = 8;

/// An operand of an op that works in any layout, and for each axis of the op's result the operand's corresponding axis.
pub(super) type Link = (Value, Dims);

/// The leading operands of `op` that share the layout of its one result, or `None` if `op` needs a fixed layout. Each has
/// the same number of non-unit axes as the result.
pub(super) fn list_links(func: &Func, op: &Op) -> Option<Vec<Link>> {
    let &[result] = &op.results[..] else { return None };
    let shape = &func.ty(result).shape;
    let (non_unit_axes, identity) = (get_non_unit_axes(shape), Dims::from_iter(0..shape.len()));
    let array_count = match &op.kind {
        _ if non_unit_axes.len() < 2 => return None,
        OpKind::Iota { .. } | OpKind::Broadcast { .. } => 0,
        OpKind::Transpose { permutation } => return Some(vec![(op.operands[0], permutation.clone())]),
        OpKind::Reshape { .. } => {
            let source = &func.ty(op.operands[0]).shape;
            let (source_axes, mut axes) = (get_non_unit_axes(source), identity);
            let adds_unit_axes = select_dims(source, &source_axes) == select_dims(shape, &non_unit_axes);
            non_unit_axes.iter().zip(source_axes).for_each(|(&axis, source_axis)| axes[axis] = source_axis);
            return adds_unit_axes.then(|| vec![(op.operands[0], axes)]);
        }
        OpKind::Elementwise(_) | OpKind::Concatenate { .. } => op.operands.len(),
        OpKind::Slice { .. } | OpKind::Reverse { .. } | OpKind::Pad(_) => 1,
        OpKind::ReduceWindow { combiner, .. } if is_unordered(combiner) => 1,
        _ => return None,
    };
    let arrays = &op.operands[..array_count];
    let has_same_axes = |&array: &Value| {
        func.ty(array).rank() == shape.len() && get_non_unit_axes(&func.ty(array).shape) == non_unit_axes
    };
    arrays.iter().all(has_same_axes).then(|| arrays.iter().map(|&array| (array, identity.clone())).collect())
}

/// The reduced axes, if `op` is a reduction that takes its operands in any one layout.
pub(super) fn match_layout_free_reduction(op: &Op) -> Option<&Dims> {
    match &op.kind {
        OpKind::Reduce { axes, combiner } if op.results.len() == 1 && is_unordered(combiner) => Some(axes),
        _ => None,
    }
}

fn is_unordered(combiner: &Func) -> bool {
    combiner.as_binary_op().is_some_and(|op| op.is_commutative())
}

/// An array's position in its component.
#[derive(Clone)]
struct Member {
    component: usize,
    /// The array's axis in each class.
    axes: Dims,
}

/// A transpose of `bytes` is needed unless the classes in `order` are in that order.
struct Preference {
    order: Dims,
    bytes: f64,
}

#[derive(Default)]
struct Component {
    preferences: Vec<Preference>,
    /// The cost of the transposes that are inside the component now, and of the preferences that are not met now.
    current_cost: f64,
    /// The transposes inside it that no layout removes, as in `x + x.T`.
    has_cycle: bool,
    /// The extent of each class in the largest array, and that array's classes in order.
    largest: (usize, Dims, Dims),
}

impl Preference {
    /// `layout` has all classes, from major to minor.
    fn compute_cost(&self, layout: &[usize]) -> f64 {
        let actual = Dims::from_iter(layout.iter().copied().filter(|class| self.order.contains(class)));
        match actual.last() == self.order.last() {
            true if actual == self.order => 0.0,
            true => OUTER_TRANSPOSE_COST * self.bytes,
            false => self.bytes,
        }
    }
}

impl Member {
    /// The classes of the non-unit ones among `axes`.
    fn list_classes(&self, axes: impl IntoIterator<Item = usize>) -> Dims {
        axes.into_iter().filter_map(|axis| self.axes.iter().position(|&other| other == axis)).collect()
    }

    fn get_current_layout(&self) -> Dims {
        let mut classes = Dims::from_iter(0..self.axes.len());
        classes.sort_unstable_by_key(|&class| self.axes[class]);
        classes
    }
}

/// The layout of each value whose component changes, or `None` if none does.
pub(super) fn choose_layouts(func: &Func) -> Option<Vec<Option<Layout>>> {
    let is_large_transpose = |op: &Op| {
        matches!(op.kind, OpKind::Transpose { .. }) && func.ty(op.results[0]).elements() >= MIN_TRANSPOSED_ELEMENTS
    };
    let seeds = Vec::from_iter(func.ops().iter().filter(|op| is_large_transpose(op)).map(|op| op.results[0]));
    if seeds.is_empty() {
        return None;
    }
    let links = Vec::from_iter(func.ops().iter().map(|op| list_links(func, op)));
    let (members, mut components) = find_components(func, &links, &seeds);
    add_preferences(func, &links, &members, &mut components);
    let choices = Vec::from_iter(components.iter().map(Component::choose_layout));
    let get_layout = |(value, member): (Value, &Member)| {
        let axes = select_dims(&member.axes, choices[member.component].as_ref()?);
        Some(complement_axes(func.ty(value).rank(), &[&axes]).into_iter().chain(axes).collect())
    };
    let mut layouts = vec![None; func.value_count()];
    for value in func.params().iter().chain(func.ops().iter().flat_map(|op| &op.results)).copied() {
        layouts[value.index()] = members[value.index()].as_ref().and_then(|member| get_layout((value, member)));
    }
    choices.iter().any(Option::is_some).then_some(layouts)
}

/// Searches from each of `seeds`, and returns each value's membership.
fn find_components(func: &Func, links: &[Option<Vec<Link>>], seeds: &[Value]) -> (Vec<Option<Member>>, Vec<Component>) {
    let mut users = vec![Vec::new(); func.value_count()];
    for (op, links) in func.ops().iter().zip(links) {
        links.iter().flatten().for_each(|(operand, axes)| users[operand.index()].push((op.results[0], axes)));
    }
    let (mut members, mut components) = (vec![None::<Member>; func.value_count()], Vec::new());
    for &seed in seeds {
        if members[seed.index()].is_some() {
            continue;
        }
        let (mut component, mut pending) =
            (Component::default(), vec![(seed, get_non_unit_axes(&func.ty(seed).shape))]);
        while let Some((value, axes)) = pending.pop() {
            if let Some(member) = &members[value.index()] {
                component.has_cycle |= member.axes != axes;
                continue;
            }
            let operands = func.def_index(value).and_then(|index| links[index].as_ref());
            pending.extend(operands.into_iter().flatten().map(|(operand, map)| (*operand, select_dims(map, &axes))));
            for &(result, map) in &users[value.index()] {
                let result_axes = get_non_unit_axes(&func.ty(result).shape);
                let find_result_axis = |axis: &usize| result_axes.iter().copied().find(|&other| map[other] == *axis);
                pending.push((result, axes.iter().filter_map(find_result_axis).collect()));
            }
            let (member, ty) = (Member { component: components.len(), axes }, func.ty(value));
            if ty.elements() > component.largest.0 {
                component.largest = (ty.elements(), select_dims(&ty.shape, &member.axes), member.get_current_layout());
            }
            members[value.index()] = Some(member);
        }
        components.push(component);
    }
    (members, components)
}

fn add_preferences(func: &Func, links: &[Option<Vec<Link>>], members: &[Option<Member>], components: &mut [Component]) {
    let mut is_fixed = vec![false; func.value_count()];
    func.params().iter().chain(func.results()).for_each(|value| is_fixed[value.index()] = true);
    let get_bytes = |value: Value| func.ty(value).bytes() as f64;
    let mut add_preference = |value: Value, axes: Dims, bytes: f64, is_boundary: bool| {
        let Some(member) = &members[value.index()] else { return };
        let (component, preference) =
            (&mut components[member.component], Preference { order: member.list_classes(axes), bytes });
        component.current_cost += preference.compute_cost(&member.get_current_layout());
        component.preferences.extend(is_boundary.then_some(preference));
    };
    for (op, links) in func.ops().iter().zip(links) {
        match (&op.kind, links) {
            (OpKind::Transpose { permutation }, Some(_)) => {
                add_preference(op.results[0], invert_permutation(permutation), get_bytes(op.results[0]), false);
            }
            (OpKind::Broadcast { axes, .. }, Some(_)) => {
                let (source, axes) =
                    (op.operands[0], select_dims(axes, &get_non_unit_axes(&func.ty(op.operands[0]).shape)));
                add_preference(op.results[0], axes, get_bytes(source), true);
                is_fixed[source.index()] = true;
            }
            (_, Some(_)) => {}
            (_, None) => {
                let reduced_axes = match_layout_free_reduction(op);
                let operands = &op.operands[usize::from(reduced_axes.is_some())..];
                operands.iter().chain(&op.results).for_each(|value| is_fixed[value.index()] = true);
                if let Some(axes) = reduced_axes {
                    let kept_axes = complement_axes(func.ty(op.operands[0]).rank(), &[axes]);
                    add_preference(op.operands[0], kept_axes, get_bytes(op.results[0]), true);
                }
            }
        }
    }
    for &value in func.params().iter().chain(func.ops().iter().flat_map(|op| &op.results)) {
        if is_fixed[value.index()] {
            add_preference(value, (0..func.ty(value).rank()).collect(), get_bytes(value), true);
        }
    }
    // A dot reads a transposed operand in place, so such a transpose costs nothing now.
    for op in func.ops().iter().filter(|op| matches!(op.kind, OpKind::Dot { .. })) {
        for transpose in op.operands.iter().filter_map(|&operand| func.def(operand)) {
            if let (OpKind::Transpose { permutation }, Some(member)) =
                (&transpose.kind, &members[transpose.results[0].index()])
            {
                let preference = Preference {
                    order: member.list_classes(invert_permutation(permutation)),
                    bytes: get_bytes(transpose.results[0]),
                };
                components[member.component].current_cost -= preference.compute_cost(&member.get_current_layout());
            }
        }
    }
}

impl Component {
    /// The classes from major to minor, if some layout is cheaper than the current transposes.
    fn choose_layout(&self) -> Option<Dims> {
        let (_, extents, current) = &self.largest;
        let get_minor_extent = |layout: &Dims| extents[layout[layout.len() - 1]].min(MIN_MINOR_EXTENT);
        let mut candidates = vec![current];
        for Preference { order, .. } in &self.preferences {
            let is_new = order.len() == extents.len() && !candidates.contains(&order);
            if is_new && candidates.len() < MAX_CANDIDATES && get_minor_extent(order) >= get_minor_extent(current) {
                candidates.push(order);
            }
        }
        let compute_cost =
            |layout: &Dims| self.preferences.iter().map(|preference| preference.compute_cost(layout)).sum::<f64>();
        let (cost, layout) =
            candidates.into_iter().map(|layout| (compute_cost(layout), layout)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        (!self.has_cycle && cost < self.current_cost).then(|| layout.clone())
    }
}
