//! Writes lines from a thread of its own, so that a slow reader never holds up a request.

use std::io::{BufWriter, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use super::metrics::LOG_LINES_DROPPED;

const MAX_QUEUED_LINES: usize = 16_384;
/// Lets lines gather, so that the thread is not woken for each.
const BATCH_DELAY: Duration = Duration::from_millis(10);
const BUFFER_SIZE: usize = 64 << 10;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

enum SinkMessage {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
    /// Later lines go there.
    Switch(Box<dyn Write + Send>),
}

pub struct Sink(SyncSender<SinkMessage>);

impl Sink {
    pub fn new(out: impl Write + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_LINES);
        // Without its thread, a sink drops and counts every line.
        let writer = std::thread::Builder::new().name("log".to_owned());
        writer.spawn(move || drain(&receiver, Box::new(out))).ok();
        Self(sender)
    }

    pub fn line(&self, mut line: Vec<u8>) {
        line.push(b'\n');
        if self.0.try_send(SinkMessage::Line(line)).is_err() {
            LOG_LINES_DROPPED.inc();
        }
    }

    pub fn switch(&self, out: impl Write + Send + 'static) -> std::io::Result<()> {
        self.0
            .try_send(SinkMessage::Switch(Box::new(out)))
            .map_err(|_| std::io::Error::other("the log is stuck"))
    }

    /// Waits a short while for the queued lines to be written.
    pub fn flush(&self) {
        let (done, wait) = mpsc::sync_channel(1);
        if self.0.try_send(SinkMessage::Flush(done)).is_ok() {
            wait.recv_timeout(FLUSH_TIMEOUT).ok();
        }
    }
}

fn drain(receiver: &Receiver<SinkMessage>, out: Box<dyn Write + Send>) {
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, out);
    while let Ok(first) = receiver.recv() {
        for message in std::iter::once(first).chain(receiver.try_iter()) {
            match message {
                SinkMessage::Line(line) => {
                    if out.write_all(&line).is_err() {
                        LOG_LINES_DROPPED.inc();
                    }
                }
                SinkMessage::Switch(next) => {
                    out.flush().ok();
                    *out.get_mut() = next;
                }
                SinkMessage::Flush(done) => {
                    out.flush().ok();
                    done.send(()).ok();
                }
            }
        }
        out.flush().ok();
        std::thread::sleep(BATCH_DELAY);
    }
}
