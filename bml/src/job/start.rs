//! Takes an endpoint through the agreement's three rounds.

use std::sync::Arc;

use bml_boot::Launcher;
use btl_core::FaultKind;
use mca_params::{Builder, Params};

use crate::control::StartUp;
use crate::endpoint::Opening;
use crate::{Endpoint, Error, ErrorKind, Result};
use bml_proto::route::agreement::{
    Advert, Agreement, AgreementError, Caller, Contribution, Decline, FALLBACK_SCOPE, Modex,
    Refusal,
};

/// Joins the job that this process was launched in.
pub(super) fn launch(
    params: Builder,
    caller: Option<Caller>,
) -> Result<(Endpoint, Arc<Agreement>)> {
    let params = params.load().map_err(Error::from);
    if let Ok(params) = &params {
        bml_host::log::set_level(crate::verbosity::level(params));
    }
    // Only a rank 0 that is started by hand can keep this waiting. Otherwise the thread comes after
    // the transports, which register for `membarrier` far sooner in a process that has none.
    let is_by_hand = std::env::var_os("BML_ROOT") != std::env::var_os("BML_ROOT_SERVED");
    let _start_up = (params.as_ref().ok().filter(|_| is_by_hand)).and_then(StartUp::begin);
    let mut launcher = match &params {
        Ok(params) => bml_boot::detect(params).map_err(launch_failure)?,
        Err(mistake) => bml_boot::detect(&Params::default()).map_err(|_| mistake.clone())?,
    };
    match start(launcher.as_mut(), params, caller) {
        Ok(job) => launcher.finalize().map(|()| job).map_err(launch_failure),
        // Every rank has this same error, so none is left waiting.
        Err(error) if matches!(error.kind(), ErrorKind::Parameter | ErrorKind::Unreachable) => {
            Err(error)
        }
        Err(error) => {
            launcher.abort(&error.to_string());
            Err(error)
        }
    }
}

pub(super) fn start(
    launcher: &mut dyn Launcher,
    params: Result<Params>,
    caller: Option<Caller>,
) -> Result<(Endpoint, Arc<Agreement>)> {
    let (rank, size) = (launcher.rank(), launcher.size());
    Modex::check_size(rank, size).map_err(disagreement)?;
    let opened =
        params.and_then(|params| Endpoint::prepare(&params, Some(rank), launcher.is_local()));
    let _start_up = (opened.as_ref().ok()).and_then(|(it, _)| StartUp::begin(it.params()));
    let mut all_gather = |part: Vec<u8>| launcher.all_gather(&part).map_err(launch_failure);

    let modex = {
        let adverts = all_gather(advert(size, caller, &opened).encode(rank))?;
        Modex::gather(rank, size, &adverts).map_err(disagreement)?
    };
    let (endpoint, _) = opened?;

    let runtime = endpoint.runtime();
    // The module list then shows the modules that failed.
    let module_list = runtime.with(|worker| {
        worker.activate();
        worker.module_list().clone()
    })?;
    let claims = modex.claims(&module_list, &mut |module, remote| {
        (runtime.with(|worker| worker.reaches(module, remote))).unwrap_or(false)
    });
    let draft = modex.reduce(&all_gather(claims)?).map_err(disagreement)?;
    if rank == 0 {
        // Before the last round, since a warning may explain why it fails.
        draft
            .warnings()
            .iter()
            .for_each(|warning| bml_host::log!(WARN, "{warning}"));
        if let Some(shown) = endpoint.params().show_mca_params() {
            bml_host::log::print(&format!("{}\n", shown.trim_end()));
        }
    }

    // No rank leaves the last round before all have entered it, so none is dialled before this.
    runtime.enter()?.adopt(Arc::clone(draft.rank_table()));
    let reports = all_gather(draft.report())?;
    let agreement = draft.confirm(&reports).map_err(disagreement)?;
    if rank == 0 {
        agreement
            .fallbacks()
            .iter()
            .for_each(|fallback| bml_host::log!(WARN, "{fallback}"));
    }
    bml_host::log!(
        DEBUG,
        "rank {rank} of {size} agreed on {}",
        agreement.digest()
    );
    endpoint.start()?;
    Ok((endpoint, Arc::new(agreement)))
}

fn advert(size: u32, caller: Option<Caller>, opened: &Result<(Endpoint, Opening)>) -> Advert {
    let described = (opened.as_ref().map_err(Error::clone)).and_then(|(endpoint, opening)| {
        Ok((
            endpoint,
            opening,
            endpoint.runtime().inspect()?.module_list().encode(),
        ))
    });
    let offer = match described {
        Ok((endpoint, opening, module_list)) => Ok(Contribution {
            secret: endpoint.secret(),
            module_list,
            scope: endpoint.params().get(&FALLBACK_SCOPE),
            declines: (opening.declined().iter())
                .map(|(component, fault)| Decline {
                    component: (*component).to_owned(),
                    cause: fault.to_string(),
                    failed: fault.kind() != FaultKind::Absent,
                })
                .collect(),
            warnings: opening.warnings().to_vec(),
            caller,
        }),
        Err(error) => Err(Refusal {
            cause: error.to_string(),
            bad_parameter: error.kind() == ErrorKind::Parameter,
        }),
    };
    let system = rustix::system::uname();
    let hostname = system.nodename().to_string_lossy().into_owned();
    Advert {
        size,
        hostname,
        offer,
    }
}

fn launch_failure(error: bml_boot::Error) -> Error {
    match error.kind() {
        bml_boot::ErrorKind::Environment => Error::new(ErrorKind::Parameter, error),
        _ => Error::new(ErrorKind::Launch, error),
    }
}

fn disagreement(error: AgreementError) -> Error {
    let kind = match error {
        AgreementError::Size { .. } => ErrorKind::InvalidArgument,
        AgreementError::Refused {
            bad_parameter: true,
            ..
        } => ErrorKind::Parameter,
        AgreementError::Unreachable { .. } => ErrorKind::Unreachable,
        _ => ErrorKind::Launch,
    };
    Error::new(kind, error)
}
