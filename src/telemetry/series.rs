//! Metric handles that are found without a lock and go away with their owner.

use std::sync::OnceLock;

use prometheus::{Gauge, GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec};

pub trait Family: 'static {
    type Metric;

    fn create(&self, labels: &[String]) -> Self::Metric;
    fn remove(&self, labels: &[String]);
}

macro_rules! families {
    ($($family:ty => $metric:ty),*) => {
        $(impl Family for $family {
            type Metric = $metric;

            fn create(&self, labels: &[String]) -> $metric {
                self.with_label_values(labels)
            }

            fn remove(&self, labels: &[String]) {
                self.remove_label_values(labels).ok();
            }
        })*
    };
}

families!(IntCounterVec => IntCounter, GaugeVec => Gauge, HistogramVec => Histogram);

pub type Counters = Series<IntCounterVec>;
pub type Gauges = Series<GaugeVec>;

/// The series of one route, limiter or breaker, whose name is their first label. Each is made on first use.
pub struct Series<F: Family> {
    family: &'static F,
    owner: String,
    first: OnceLock<Box<Link<F::Metric>>>,
}

struct Link<M> {
    labels: Vec<String>,
    metric: M,
    next: OnceLock<Box<Self>>,
}

impl<F: Family> Series<F> {
    pub fn new(family: &'static F, owner: &str) -> Self {
        Self { family, owner: owner.to_owned(), first: OnceLock::new() }
    }

    pub fn with(&self, labels: &[&str]) -> &F::Metric {
        let mut slot = &self.first;
        loop {
            let link = slot.get_or_init(|| {
                let labels: Vec<_> = [&*self.owner].iter().chain(labels).map(|label| label.to_string()).collect();
                Box::new(Link { metric: self.family.create(&labels), labels, next: OnceLock::new() })
            });
            if link.labels[1..] == *labels {
                return &link.metric;
            }
            slot = &link.next;
        }
    }
}

impl<F: Family> Drop for Series<F> {
    fn drop(&mut self) {
        for link in std::iter::successors(self.first.get(), |link| link.next.get()) {
            self.family.remove(&link.labels);
        }
    }
}
