//! Making runs and freezes from requests.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use ipnet::IpNet;
use s3diode_engine::served::{Freeze, Planned};
use s3diode_engine::{CancellationToken, Idempotency};
use s3diode_types::{Digest, Error, RunId};
use serde_json::{Map, Value, json};

use super::fleet::{Fleet, Lane, Shared, expiry, locked};
use super::log;
use super::reply::{Failure, Outcome, bad_request, fail};

pub type Body = Map<String, Value>;

impl Fleet {
    /// Also says whether an earlier request with this key made it. A request that fails does not use up its key.
    pub async fn create(
        self: &Arc<Self>,
        body: Body,
        key: Option<Digest>,
        endpoint: String,
    ) -> Outcome<(RunId, bool)> {
        let Some(key) = key else {
            return Ok((self.create_anew(body, None, endpoint).await?, false));
        };
        let mut sorted = Value::Object(body.clone());
        sorted.sort_all_objects();
        let (hash, made) = (Digest::of(sorted.to_string().as_bytes()), self.made(key)?);
        let mut made = made.lock().await;
        match &*made {
            Some((run, earlier)) if *earlier == hash => Ok((run.clone(), true)),
            Some((run, _)) => Err(fail(
                StatusCode::CONFLICT,
                format!("this Idempotency-Key made run {run} from another request"),
                "use a new key for each run",
            )),
            None => {
                let run = self
                    .create_anew(body, Some(Idempotency { key, body: hash }), endpoint)
                    .await?;
                Ok((made.insert((run, hash)).0.clone(), false))
            }
        }
    }

    async fn create_anew(
        self: &Arc<Self>,
        mut body: Body,
        idempotency: Option<Idempotency>,
        endpoint: String,
    ) -> Outcome<RunId> {
        let from = take_text(&mut body, "source_address")?.map(|text| {
            let range = text.parse().or_else(|_| {
                text.parse::<IpAddr>()
                    .map(|address| IpNet::from(address.to_canonical()))
            });
            range.map_err(|_| {
                fail(
                    StatusCode::BAD_REQUEST,
                    "source_address is not an address or a range",
                    "write it like 10.0.1.7 or 10.0.1.0/24",
                )
            })
        });
        let (from, shared) = (
            from.transpose()?,
            take_text(&mut body, "freeze")?
                .map(|id| self.shared(&id))
                .transpose()?,
        );
        let shared = shared.map(|shared| shared.freeze);
        let planned = self.plan(body, shared.clone()).await?;
        let place = self
            .places
            .clone()
            .try_acquire_owned()
            .map_err(|_| self.full("runs"))?;
        let (planned, freeze) = match shared {
            Some(freeze) => (planned, freeze),
            None => self.freeze(planned).await?,
        };
        self.work(Lane::Quick, async move |fleet: &Arc<Self>| {
            let ttl = planned.limits().timeout;
            let (open, credentials) = fleet
                .host
                .open(planned, freeze, (&fleet.port, &endpoint), from, idempotency)
                .await?;
            Ok(fleet.keep(open, credentials, ttl, place))
        })
        .await
    }

    pub async fn share(self: &Arc<Self>, body: Body) -> Outcome<(String, Shared)> {
        if body.get("hold").is_some_and(|hold| hold == true) {
            return Err(fail(
                StatusCode::BAD_REQUEST,
                "a freeze cannot be held",
                "give hold when you create each run",
            ));
        }
        let planned = self.plan(body, None).await?;
        if !planned.has_inputs() {
            return Err(fail(
                StatusCode::BAD_REQUEST,
                "there is no input to freeze",
                r#"add "input": [{"from": "s3://…"}]"#,
            ));
        } else if locked(&self.freezes).len() >= self.max_runs {
            return Err(self.full("freezes"));
        }
        let (planned, freeze) = self.freeze(planned).await?;
        let (id, ttl) = (
            format!("freeze-{}", RunId::generate()?),
            planned.limits().timeout,
        );
        let shared = Shared {
            freeze,
            expires: expiry(ttl),
            deleted: CancellationToken::new(),
        };
        locked(&self.freezes).insert(id.clone(), shared.clone());
        log::info(
            "freeze created",
            json!({"freeze": id, "inputs": shared.freeze.summary}),
        );
        let (fleet, name, deleted) = (self.clone(), id.clone(), shared.deleted.clone());
        tokio::spawn(async move {
            deleted.run_until_cancelled(tokio::time::sleep(ttl)).await;
            locked(&fleet.freezes).remove(&name);
        });
        Ok((id, shared))
    }

    pub fn shared(&self, id: &str) -> Outcome<Shared> {
        locked(&self.freezes).get(id).cloned().ok_or_else(|| {
            let help =
                "a freeze is on one replica, until its time is up or that replica restarts; make another";
            fail(StatusCode::NOT_FOUND, format!("this replica has no freeze {id:.80}"), help)
        })
    }

    /// The runs that have it keep it.
    pub fn unshare(&self, id: &str) -> Outcome<Shared> {
        let shared = self.shared(id)?;
        locked(&self.freezes).remove(id);
        shared.deleted.cancel();
        Ok(shared)
    }

    async fn plan(
        self: &Arc<Self>,
        mut body: Body,
        freeze: Option<Arc<Freeze>>,
    ) -> Outcome<Planned> {
        self.readiness()?;
        if let Some(ttl) = body.remove("ttl").filter(|ttl| !ttl.is_null()) {
            let limits = body.entry("limits").or_insert(Value::Null);
            if !(limits.is_null() || limits.is_object())
                || !std::mem::replace(&mut limits["timeout"], ttl).is_null()
            {
                return Err(fail(
                    StatusCode::BAD_REQUEST,
                    "ttl stands for limits.timeout",
                    "make limits an object without a timeout",
                ));
            }
        }
        self.work(Lane::Quick, async move |fleet: &Arc<Self>| {
            let config = fleet.host.read(&body).map_err(bad_request)?;
            let admitted = fleet
                .host
                .admit(config)
                .map_err(|error| Failure(StatusCode::FORBIDDEN, error))?;
            fleet
                .host
                .plan(admitted, freeze.as_deref())
                .map_err(bad_request)
        })
        .await
    }

    async fn freeze(self: &Arc<Self>, planned: Planned) -> Outcome<(Planned, Arc<Freeze>)> {
        self.work(
            if planned.has_inputs() {
                Lane::Freeze
            } else {
                Lane::Quick
            },
            async move |fleet: &Arc<Self>| match fleet.host.freeze(&planned, &fleet.stopping).await
            {
                Ok(freeze) => Ok((planned, Arc::new(freeze))),
                Err(error) => {
                    fleet.metrics.event("freeze_failed");
                    let status = if fleet.stopping.is_cancelled() {
                        StatusCode::SERVICE_UNAVAILABLE
                    } else {
                        StatusCode::BAD_GATEWAY
                    };
                    Err(Failure(status, error))
                }
            },
        )
        .await
    }

    fn full(&self, what: &str) -> Failure {
        let error = Error::new(format!(
            "this replica has its {} open {what}",
            self.max_runs
        ));
        Failure(
            StatusCode::TOO_MANY_REQUESTS,
            error.help("end some, use another replica, or raise --max-runs"),
        )
    }
}

fn take_text(body: &mut Body, key: &str) -> Outcome<Option<String>> {
    match body.remove(key) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => Err(fail(
            StatusCode::BAD_REQUEST,
            format!("{key} is not a string"),
            "put it in quotes, or leave it out",
        )),
    }
}
