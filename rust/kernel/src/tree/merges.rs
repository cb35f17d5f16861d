//! A finished tree: its numbering, its cuts and the order of its leaves.

use crate::error::{Result, require, require_k};

/// A row of SciPy's linkage matrix. Leaves are `0..n`, and merge `t` makes node `n + t`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Merge {
    pub left: usize,
    pub right: usize,
    pub height: f64,
    pub size: usize,
}

/// A merge that identifies each of its two clusters by any one of its rows.
#[derive(Debug, Clone, Copy)]
pub(super) struct Link {
    pub a: usize,
    pub b: usize,
    pub cost: f64,
}

/// Disjoint sets, each identified by its smallest member.
pub(super) struct UnionFind(Vec<usize>);

impl UnionFind {
    pub fn new(member_count: usize) -> Self {
        Self((0..member_count).collect())
    }

    pub fn find_root(&mut self, mut i: usize) -> usize {
        while self.0[i] != i {
            self.0[i] = self.0[self.0[i]];
            i = self.0[i];
        }
        i
    }

    /// Joins the sets of `a` and `b`. Returns their roots, the surviving one first; `None` if they
    /// were one set.
    pub fn union(&mut self, a: usize, b: usize) -> Option<(usize, usize)> {
        let (a, b) = (self.find_root(a), self.find_root(b));
        self.0[a.max(b)] = a.min(b);
        (a != b).then_some((a.min(b), a.max(b)))
    }

    /// Returns each member's root if it is in `requested`, or else some ancestor.
    pub fn find_roots_of(&mut self, requested: impl Iterator<Item = usize>) -> &[usize] {
        requested.for_each(|i| self.0[i] = self.find_root(i));
        &self.0
    }

    /// Returns every member's root.
    pub fn find_all_roots(&mut self) -> &[usize] {
        // A parent is smaller than its child, so one pass in order reaches every root.
        for i in 0..self.0.len() {
            self.0[i] = self.0[self.0[i]];
        }
        &self.0
    }
}

/// Converts `links`, in merge order, to merges with SciPy's node numbers.
pub(super) fn number_merges(links: &[Link]) -> Vec<Merge> {
    let row_count = links.len() + 1;
    let mut components = UnionFind::new(row_count);
    let (mut nodes, mut sizes): (Vec<usize>, _) = ((0..row_count).collect(), vec![1; row_count]);
    let create_merge = |(t, link): (usize, &Link)| {
        let (a, b) = components.union(link.a, link.b).expect("links form a tree");
        let (left, right) = (nodes[a].min(nodes[b]), nodes[a].max(nodes[b]));
        nodes[a] = row_count + t;
        sizes[a] += sizes[b];
        Merge { left, right, height: link.cost, size: sizes[a] }
    };
    links.iter().enumerate().map(create_merge).collect()
}

fn require_tree(merges: &[Merge]) -> Result<()> {
    let mut used = vec![false; 2 * merges.len() + 1];
    let mut claim_node =
        |node: usize, new_node: usize| node < new_node && !std::mem::replace(&mut used[node], true);
    let mut steps = merges.iter().zip(merges.len() + 1..);
    require(
        steps.all(|(merge, new_node)| {
            claim_node(merge.left, new_node) && claim_node(merge.right, new_node)
        }),
        "the merges do not form a tree",
    )
}

/// Applies the first `n - k` merges, which gives exactly `k` clusters despite ties and inversions.
/// Clusters are numbered from 0 by their first row.
pub fn cut_at_k(merges: &[Merge], k: usize) -> Result<Vec<i32>> {
    require_tree(merges)?;
    let row_count = merges.len() + 1;
    require_k(k, row_count)?;
    Ok(label_leaves(merges, |t| t < row_count - k))
}

/// Applies each merge whose subtree, itself included, has no merge above `height`.
pub fn cut_at_height(merges: &[Merge], height: f64) -> Result<Vec<i32>> {
    require_tree(merges)?;
    let row_count = merges.len() + 1;
    let mut is_below = vec![true; row_count];
    for merge in merges {
        is_below.push(merge.height <= height && is_below[merge.left] && is_below[merge.right]);
    }
    Ok(label_leaves(merges, |t| is_below[row_count + t]))
}

/// Returns the labels after the merges that satisfy `is_applied`, which must include all their
/// descendants.
fn label_leaves(merges: &[Merge], is_applied: impl Fn(usize) -> bool) -> Vec<i32> {
    let row_count = merges.len() + 1;
    let mut top_ancestors: Vec<usize> = (0..2 * row_count - 1).collect();
    for (t, merge) in merges.iter().enumerate().rev().filter(|&(t, _)| is_applied(t)) {
        top_ancestors[merge.left] = top_ancestors[row_count + t];
        top_ancestors[merge.right] = top_ancestors[row_count + t];
    }
    let (mut node_labels, mut next_label) = (vec![-1; top_ancestors.len()], 0);
    let get_label = |&node: &usize| {
        if node_labels[node] < 0 {
            node_labels[node] = next_label;
            next_label += 1;
        }
        node_labels[node]
    };
    top_ancestors[..row_count].iter().map(get_label).collect()
}

/// Returns the rows from left to right.
pub fn list_leaves(merges: &[Merge]) -> Result<Vec<usize>> {
    require_tree(merges)?;
    let row_count = merges.len() + 1;
    let (mut order, mut stack) = (Vec::with_capacity(row_count), vec![2 * row_count - 2]);
    while let Some(node) = stack.pop() {
        match node.checked_sub(row_count) {
            Some(t) => stack.extend([merges[t].right, merges[t].left]),
            None => order.push(node),
        }
    }
    Ok(order)
}
