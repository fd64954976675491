//! The table of hosted conversations.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use s3diode_engine::{Engine, Hosting, NewRun, Observer, Revocation, Runs, View};
use s3diode_runner::conversation::{self, Conversation};
use s3diode_types::{Context, Error, ErrorKind, Result, RunId};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::running::has_ended;
use super::{Hosted, Interpreter, NewConversation};
use crate::control::fleet::{expiry, no_such_run};
use crate::control::locked::locked;
use crate::control::settings::Settings;
use crate::control::tenants::{Right, Tenant};

#[derive(Debug)]
pub struct Conversations {
    engine: Engine,
    interpreters: BTreeMap<String, Arc<Interpreter>>,
    table: Mutex<HashMap<RunId, Arc<Hosted>>>,
    /// Each conversation holds one permit, from before its freeze until its seal.
    permits: Arc<Semaphore>,
    stopping: CancellationToken,
}

impl Conversations {
    pub fn new(engine: &Engine, settings: &Settings, stopping: &CancellationToken) -> Result<Self> {
        let mut interpreters = BTreeMap::new();
        for (name, file) in &settings.interpreters {
            let interpreter = Interpreter::load(name, file)
                .context(|| format!("cannot use the interpreter {name}"))?;
            interpreters.insert(name.clone(), Arc::new(interpreter));
        }
        Ok(Self {
            engine: engine.clone(),
            interpreters,
            table: Mutex::default(),
            permits: Arc::new(Semaphore::new(settings.max_conversations)),
            stopping: stopping.clone(),
        })
    }

    /// An interpreter that the tenant may not use gets the same answer as one that does not exist.
    pub fn interpreter(&self, tenant: &Tenant, name: &str) -> Result<Arc<Interpreter>> {
        match self.interpreters.get(name) {
            Some(interpreter) if tenant.may_use(name) => Ok(interpreter.clone()),
            _ => Err(
                Error::not_found(format!("this server has no interpreter {name:.80}"))
                    .help("use a name that the operator has given with --interpreter"),
            ),
        }
    }

    /// Starts a conversation. Fronts call it through [`crate::control::fleet::Fleet`].
    pub async fn create(self: &Arc<Self>, tenant: &Tenant, new: NewConversation) -> Result<RunId> {
        let interpreter = self.interpreter(tenant, &new.interpreter)?;
        let Ok(permit) = self.permits.clone().try_acquire_owned() else {
            let error = Error::of_kind(ErrorKind::Busy, "this replica has all its conversations");
            return Err(error.help("end some, use another replica, or raise --max-conversations"));
        };
        let conversations = self.clone();
        let tenant = tenant.name.clone();
        let starting = tokio::task::spawn_blocking(move || {
            let conversation = conversations.start(&interpreter, &tenant, new)?;
            let hosted = Hosted::new(conversation, interpreter, permit);
            let id = hosted.id.clone();
            locked(&conversations.table).insert(id.clone(), Arc::new(hosted));
            Ok(id)
        });
        starting.await.map_err(Error::bug)?
    }

    fn start(
        &self,
        interpreter: &Interpreter,
        tenant: &str,
        new: NewConversation,
    ) -> Result<Conversation> {
        let lifetime = new.lifetime.unwrap_or(interpreter.lifetime);
        let idle_timeout = new.idle_timeout.unwrap_or(interpreter.idle_timeout);
        let mut config = interpreter.config.clone();
        config.limits.timeout = lifetime.min(interpreter.lifetime);
        config.hold |= new.hold;
        let hosting = Hosting {
            name: interpreter.name.clone(),
            idle_seconds: idle_timeout.min(interpreter.idle_timeout).as_secs(),
            expires: expiry(config.limits.timeout),
            label: new.label,
            handle: new.handle,
        };
        let python = interpreter.python.clone();
        let backend = config.sandbox.backend;
        let mut run = NewRun::conversation(python.display().to_string(), None, backend)?;
        let settings = conversation::Settings {
            config,
            lock: None,
            python,
            name: Some(run.host(tenant, hosting, new.idempotency)?),
        };
        let silent: Arc<dyn Observer> = Arc::new(());
        let engine = &self.engine;
        conversation::start(engine, settings, run, |_| Ok(()), &silent, &self.stopping)
            .map_err(|outcome| outcome.into_error())
    }

    /// The conversation in which a tenant wants to run code or move files. It fails with the kind
    /// `Gone` if the conversation has ended, and `NotFound` if the tenant has no such conversation.
    pub async fn get(&self, tenant: &Tenant, id: &RunId) -> Result<Arc<Hosted>> {
        tenant.require(Right::Run)?;
        let found = locked(&self.table).get(id).cloned();
        if let Some(hosted) = found
            && tenant.sees(&hosted.view().receipt().record)
        {
            return Ok(hosted);
        }
        let engine = self.engine.clone();
        let run = id.clone();
        let reading = tokio::task::spawn_blocking(move || Runs::of(&engine).record(&run));
        match reading.await.map_err(Error::bug)? {
            Ok(record) if record.is_hosted() && tenant.sees(&record) => Err(has_ended(id)),
            _ => Err(no_such_run(id.as_str())),
        }
    }

    /// A look at a conversation that is open here.
    pub fn view(&self, id: &RunId) -> Option<View> {
        Some(locked(&self.table).get(id)?.view())
    }

    /// Seals and holds the run, if it is a conversation that is open here.
    pub async fn end(&self, id: &RunId, revocation: Revocation) -> Result<()> {
        let Some(hosted) = locked(&self.table).get(id).cloned() else {
            return Ok(());
        };
        let ended = hosted.end(revocation).await;
        locked(&self.table).remove(id);
        ended
    }

    /// Stores every conversation, for the next server to go on with.
    pub async fn stop(&self) {
        let ids: Vec<RunId> = locked(&self.table).keys().cloned().collect();
        for id in ids {
            // A conversation that cannot be sealed now is recovered from its outbox's log.
            let _ = self.end(&id, Revocation::ServerStopped).await;
        }
    }
}
