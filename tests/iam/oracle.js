// Asks iam-simulate, an outside tool, about a case on each line, and prints an answer on each line.
const { anonymousPrincipal, runSimulation } = require("@cloud-copilot/iam-simulate");
const lines = require("readline").createInterface({ input: process.stdin });

const named = (policies = []) => policies.map((policy, index) => ({ name: `p${index}`, policy }));
const level = (policies, index) => ({ orgIdentifier: `ou-${index}`, policies: named(policies) });

(async () => {
  for await (const line of lines) {
    const given = JSON.parse(line);
    const request = {
      principal: given.caller ?? anonymousPrincipal,
      action: given.action,
      resource: { resource: given.resource, accountId: given.owner },
      contextVariables: given.context,
    };
    const answer = await runSimulation(
      {
        request,
        identityPolicies: named(given.identity),
        permissionBoundaryPolicies: given.boundary && named(given.boundary),
        serviceControlPolicies: (given.scps ?? []).map(level),
        resourceControlPolicies: given.rcps ? [level(given.rcps, 0)] : [],
        resourcePolicy: given.bucket?.[0],
        vpcEndpointPolicies: given.endpoint && named(given.endpoint),
      },
      {},
    );
    console.log(JSON.stringify(answer.errors ?? (answer.overallResult === "Allowed" ? "yes" : "no")));
  }
})();
