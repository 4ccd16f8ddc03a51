//! An instance that can be killed, and started again on its port.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crate::support::{Connection, free_port};

/// Answers with its address and the request's body.
pub struct Node {
    pub address: SocketAddr,
    listener: TcpListener,
    accepting: Option<JoinHandle<()>>,
    streams: Arc<Mutex<Vec<TcpStream>>>,
    served: Arc<AtomicUsize>,
}

impl Node {
    pub fn start() -> Self {
        Self::at(([127, 0, 0, 1], free_port()).into())
    }

    pub fn at(address: SocketAddr) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let streams = Arc::default();
        let served = Arc::default();
        let mut node = Self {
            address,
            listener: listener.try_clone().unwrap(),
            accepting: None,
            streams,
            served,
        };
        let streams = node.streams.clone();
        let served = node.served.clone();
        node.accepting = Some(std::thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                streams.lock().unwrap().push(stream.try_clone().unwrap());
                let mut connection = Connection::over(stream);
                let served = served.clone();
                std::thread::spawn(move || {
                    while let Some(request) = connection.try_read() {
                        served.fetch_add(1, Ordering::Relaxed);
                        connection.answer(200, &format!("{address}{}", request.text()));
                    }
                });
            }
        }));
        node
    }

    pub fn served(&self) -> usize {
        self.served.load(Ordering::Relaxed)
    }
}

/// Cuts every connection, as the death of a process does.
impl Drop for Node {
    fn drop(&mut self) {
        socket2::SockRef::from(&self.listener)
            .shutdown(Shutdown::Both)
            .unwrap();
        self.accepting.take().unwrap().join().unwrap();
        for stream in self.streams.lock().unwrap().iter() {
            stream.shutdown(Shutdown::Both).ok();
        }
    }
}

impl std::fmt::Display for Node {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "http://{}", self.address)
    }
}
