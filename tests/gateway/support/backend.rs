//! Upstreams for tests.

use std::net::TcpListener;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;

use super::{Connection, Message, until};

pub struct Backend {
    pub port: u16,
    listener: TcpListener,
    seen: Arc<Mutex<Vec<(Instant, Message)>>>,
}

impl Backend {
    /// One whose connections the test accepts and plays itself.
    pub fn manual() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Self {
            port: listener.local_addr().unwrap().port(),
            listener,
            seen: Arc::default(),
        }
    }

    #[track_caller]
    pub fn accept(&self) -> Connection {
        self.listener.set_nonblocking(true).unwrap();
        let mut accepted = None;
        until("the gateway connects", || {
            accepted = self.listener.accept().ok();
            accepted.is_some()
        });
        Connection::over(accepted.unwrap().0)
    }

    /// Accepts a connection and reads a request from it.
    #[track_caller]
    pub fn take_request(&self) -> Connection {
        let mut connection = self.accept();
        connection.read();
        connection
    }

    pub fn new(answer: impl Fn(&Message, &mut Connection) + Send + Sync + 'static) -> Self {
        let backend = Self::manual();
        let answer = Arc::new(answer);
        let listener = backend.listener.try_clone().unwrap();
        let seen = backend.seen.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut connection = Connection::over(stream);
                let seen = seen.clone();
                let answer = answer.clone();
                std::thread::spawn(move || {
                    while let Some(request) = connection.try_read() {
                        seen.lock().unwrap().push((Instant::now(), request.clone()));
                        answer(&request, &mut connection);
                    }
                });
            }
        });
        backend
    }

    pub fn saying(body: &'static str) -> Self {
        Self::new(move |_, connection| {
            connection.answer(200, body);
        })
    }

    /// Answers with the status that the path ends in, such as `/500`, or else 200.
    pub fn obedient() -> Self {
        Self::new(|request, connection| {
            let last_segment = request.target().rsplit('/').next().unwrap();
            connection.answer(last_segment.parse().unwrap_or(200), "upstream");
        })
    }

    pub fn seen(&self) -> Vec<Message> {
        self.seen
            .lock()
            .unwrap()
            .iter()
            .map(|(_, request)| request.clone())
            .collect()
    }

    pub fn arrivals(&self) -> Vec<Instant> {
        self.seen
            .lock()
            .unwrap()
            .iter()
            .map(|(time, _)| *time)
            .collect()
    }

    #[track_caller]
    pub fn last(&self) -> Message {
        self.seen
            .lock()
            .unwrap()
            .last()
            .expect("no request has arrived")
            .1
            .clone()
    }
}

impl std::fmt::Display for Backend {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "http://127.0.0.1:{}", self.port)
    }
}

/// Holds threads until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn wait(&self) {
        let (is_open, opened) = &*self.0;
        let mut is_open = is_open.lock().unwrap();
        while !*is_open {
            is_open = opened.wait(is_open).unwrap();
        }
    }

    pub fn open(&self) {
        let (is_open, opened) = &*self.0;
        *is_open.lock().unwrap() = true;
        opened.notify_all();
    }

    /// A backend that answers a path with `hold` in it only once the gate is open.
    pub fn backend(&self) -> Backend {
        let gate = self.clone();
        Backend::new(move |request, connection| {
            if request.target().contains("hold") {
                gate.wait();
            }
            connection.answer(200, "upstream");
        })
    }
}
