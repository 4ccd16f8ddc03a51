//! Metric handles that are found without a lock and go away with their owner.

use std::cell::Cell;
use std::sync::OnceLock;

use compact_str::CompactString;
use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec};
use smallvec::SmallVec;

/// An owner that no file can name.
const UNRECORDED: &str = "\0";

pub trait MetricFamily: 'static {
    type Metric;

    fn create(&self, labels: &[&str]) -> Self::Metric;
    fn remove(&self, labels: &[&str]);
}

macro_rules! families {
    ($($family:ty => $metric:ty),*) => {
        $(impl MetricFamily for $family {
            type Metric = $metric;

            fn create(&self, labels: &[&str]) -> $metric {
                self.with_label_values(labels)
            }

            fn remove(&self, labels: &[&str]) {
                self.remove_label_values(labels).ok();
            }
        })*
    };
}

families!(IntCounterVec => IntCounter, GaugeVec => Gauge);

thread_local! {
    static IS_UNRECORDED: Cell<bool> = const { Cell::new(false) };
}

/// Series that `work` makes are not exported, so a dry run leaves those of the real routes alone.
pub fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    IS_UNRECORDED.set(true);
    let result = work();
    IS_UNRECORDED.set(false);
    result
}

pub type Counters = Series<IntCounterVec>;
pub type Gauges = Series<GaugeVec>;

/// The series of one route, limiter or breaker, whose name is their first label. Each is made on first use.
pub struct Series<F: MetricFamily> {
    family: &'static F,
    pub owner: String,
    first: OnceLock<SeriesNode<F::Metric>>,
}

/// One series, in a list that only grows.
struct SeriesNode<M> {
    /// Those after the owner. They are inline, since with many routes each pointer is a cache miss.
    labels: SmallVec<[CompactString; 1]>,
    metric: M,
    next: OnceLock<Box<Self>>,
}

impl<F: MetricFamily> Series<F> {
    pub fn new(family: &'static F, owner: &str) -> Self {
        let owner = if IS_UNRECORDED.get() {
            UNRECORDED
        } else {
            owner
        };
        Self {
            family,
            owner: owner.to_owned(),
            first: OnceLock::new(),
        }
    }

    pub fn with(&self, labels: &[&str]) -> &F::Metric {
        let make = || {
            let labels: SmallVec<_> = labels.iter().copied().map(CompactString::from).collect();
            let metric = self.family.create(&self.all_labels(&labels));
            if self.owner == UNRECORDED {
                self.family.remove(&self.all_labels(&labels));
            }
            SeriesNode {
                metric,
                labels,
                next: OnceLock::new(),
            }
        };
        let mut node = self.first.get_or_init(make);
        while node.labels[..] != *labels {
            node = node.next.get_or_init(|| Box::new(make()));
        }
        &node.metric
    }

    fn nodes(&self) -> impl Iterator<Item = &SeriesNode<F::Metric>> {
        std::iter::successors(self.first.get(), |node| node.next.get().map(Box::as_ref))
    }

    /// Each series so far, with its first label after the owner.
    pub fn all(&self) -> impl Iterator<Item = (&str, &F::Metric)> {
        self.nodes().map(|node| {
            (
                node.labels.first().map_or("", CompactString::as_str),
                &node.metric,
            )
        })
    }

    fn all_labels<'a>(&'a self, labels: &'a [CompactString]) -> Vec<&'a str> {
        std::iter::once(&*self.owner)
            .chain(labels.iter().map(CompactString::as_str))
            .collect()
    }
}

impl<F: MetricFamily> Drop for Series<F> {
    fn drop(&mut self) {
        for node in self.nodes() {
            self.family.remove(&self.all_labels(&node.labels));
        }
    }
}
