# Boot the control plane and the cluster's DNS.
# Usage: kubernetes-control.sh PROGRAMS ADDRESS SERVICE_RANGE, from the host's folder.
export PATH="$1:$PATH" HOME="$PWD" KUBECONFIG="$PWD/kubeconfig"
address=$2 services=$3

mount -t tmpfs run /run
echo booted

etcd --data-dir /run/etcd --logger zap --log-level warn &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$address" \
    --service-cluster-ip-range "$services" --tls-cert-file cert.pem --tls-private-key-file key.pem \
    --token-auth-file tokens.csv --authorization-mode RBAC --audit-policy-file audit.json --audit-log-path audit.log \
    --service-account-issuer https://lab.test --service-account-key-file key.pem \
    --service-account-signing-key-file key.pem --kubelet-preferred-address-types InternalIP \
    --feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true \
    --kubelet-client-certificate cert.pem --kubelet-client-key key.pem &
until kubectl get --raw /readyz > /dev/null 2>&1; do sleep 0.5; done

kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file key.pem --root-ca-file cert.pem --flex-volume-plugin-dir /run/volume-plugins &
kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 &
coredns -conf Corefile &
wait
