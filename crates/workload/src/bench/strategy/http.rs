//! The core behind the service of `holdup serve`, with its default settings. Each buyer has a loopback connection to it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use holdup_api::Server;
use holdup_core::{Config, Item, MysqlPod, Pod, Pods};
use http_body_util::BodyExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use super::holdup::{TTL, items, reservation_id};
use super::{Answer, SharedCosts};
use crate::bench::scenario::{Order, Scenario};
use crate::{CancellationToken, Error, Result};

pub(in crate::bench) struct Store {
    pod: MysqlPod,
    address: SocketAddr,
    items: Arc<[Item]>,
    running: JoinHandle<()>,
    stop: DropGuard,
}

impl Store {
    pub(super) async fn open(config: &Config, scenario: &Scenario) -> Result<Self> {
        let pod = MysqlPod::new("bench", config.clone())?;
        let settings = holdup_api::Config { listen: (Ipv4Addr::LOCALHOST, 0).into(), ..Default::default() };
        let settings = holdup_api::Config { max_requests: settings.max_requests.max(scenario.buyers), ..settings };
        let server = Server::bind(settings, Pods::single(pod.clone())).await.map_err(broken)?;
        let (address, stop) = (server.address(), CancellationToken::new());
        let running = tokio::spawn(server.run(stop.clone().cancelled_owned()));
        Ok(Self { pod, address, items: items(scenario)?.into(), running, stop: stop.drop_guard() })
    }

    pub(super) fn client(&self) -> Client {
        Client { address: self.address, sender: None, items: Arc::clone(&self.items) }
    }

    pub(super) fn shared_costs(&self) -> SharedCosts {
        SharedCosts::of([self.pod.inventory()])
    }

    pub(super) async fn close(self) {
        drop(self.stop);
        // A panic in the service has already shown as a broken connection.
        let _ = self.running.await;
    }
}

pub(in crate::bench) struct Client {
    address: SocketAddr,
    sender: Option<SendRequest<String>>,
    items: Arc<[Item]>,
}

impl Client {
    pub(super) async fn reserve(&mut self, order: &Order) -> Result<Answer> {
        let lines =
            order.items.iter().map(|&rank| format!(r#"{{"item":"{}","quantity":1}}"#, self.items[rank as usize]));
        let body = format!(r#"{{"lines":[{}],"ttl_seconds":{}}}"#, super::baseline::join(lines, ","), TTL.as_secs());
        self.send(Method::PUT, order, "", body).await
    }

    pub(super) async fn claim(&mut self, order: &Order) -> Result<()> {
        match self.send(Method::POST, order, "/claim", String::new()).await? {
            Answer::Done => Ok(()),
            Answer::SoldOut => Err(Error::WrongAnswer { request: "the claim of a live hold", answer: "sold_out" }),
        }
    }

    async fn send(&mut self, method: Method, order: &Order, action: &str, body: String) -> Result<Answer> {
        #[derive(serde::Deserialize)]
        struct Reply<'a> {
            outcome: &'a str,
        }
        let path = format!("/v1/shops/{}/reservations/{}{action}", order.shop, reservation_id(order)?);
        let request = Request::builder().method(method).uri(path).header(header::HOST, "localhost");
        let request = request.header(header::CONTENT_TYPE, "application/json").body(body).map_err(broken)?;
        let sender = match &mut self.sender {
            Some(sender) => sender,
            unconnected => unconnected.insert(connect(self.address).await?),
        };
        sender.ready().await.map_err(broken)?;
        let (head, body) = sender.send_request(request).await.map_err(broken)?.into_parts();
        let body = body.collect().await.map_err(broken)?.to_bytes();
        match (head.status, serde_json::from_slice::<Reply<'_>>(&body).map_err(broken)?.outcome) {
            (StatusCode::OK, _) => Ok(Answer::Done),
            (StatusCode::CONFLICT, "sold_out") => Ok(Answer::SoldOut),
            (StatusCode::SERVICE_UNAVAILABLE, _) => Err(holdup_core::Error::Overloaded.into()),
            _ => Err(broken(String::from_utf8_lossy(&body))),
        }
    }
}

async fn connect(address: SocketAddr) -> Result<SendRequest<String>> {
    let stream = TcpStream::connect(address).await.map_err(broken)?;
    stream.set_nodelay(true).map_err(broken)?;
    let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(broken)?;
    tokio::spawn(connection);
    Ok(sender)
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::Buyers(format!("over HTTP: {cause}"))
}
